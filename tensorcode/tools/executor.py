"""Running a plan one step at a time, planning again after each observation."""

import copy
import inspect
import uuid
from collections.abc import Callable
from typing import Any

from tensorcode import checks
from tensorcode.files import blaming
from tensorcode.tools.actions import (
    ActionOutcome,
    Actions,
    action_named,
    checked_actions,
    checked_outcome,
    require_callable,
)
from tensorcode.tools.plans import (
    ExecutablePlan,
    OutcomeExperience,
    PlanExecutionResult,
    PlanStep,
    ReplanRequest,
    strict_json,
)

Replan = Callable[[ReplanRequest], ExecutablePlan | None]


class PlanExecutor:
    """Callbacks get copies, so one that fails halfway leaves the state and the log as they were."""

    def __init__(self, actions: Actions, replan: Replan, max_steps: int) -> None:
        require_callable(replan, "replan")
        self.actions, self.replan = checked_actions(actions), replan
        self.max_steps = checks.integer(max_steps, "max_steps", minimum=0)

    def validate(self, plan: ExecutablePlan) -> ExecutablePlan:
        """A checked copy. Nothing runs."""
        if not isinstance(plan, ExecutablePlan):
            raise TypeError(f"a plan must be an ExecutablePlan, not a {type(plan).__name__}")
        checks.identifier(plan.candidate_id, "candidate_id")
        for index, step in enumerate(checks.items(plan.steps, "steps", minimum=1)):
            with blaming(f"steps[{index}]"):
                self._validate_step(step)
        return copy.deepcopy(plan)

    def _validate_step(self, step: PlanStep) -> None:
        if not isinstance(step, PlanStep):
            raise checks.refusal("it", "a PlanStep", step)
        action = action_named(checks.identifier(step.action, "action"), self.actions)
        arguments = checks.fields(strict_json(step.arguments, "arguments"), "arguments")
        strict_json(step.expected_observation, "expected_observation")
        inspect.signature(action).bind(None, **arguments)

    def __call__(self, state: Any, plan: ExecutablePlan) -> PlanExecutionResult:
        state, plan = strict_json(state, "state"), self.validate(plan)
        log: tuple[OutcomeExperience, ...] = ()
        before: list[Any] = []

        def result(reason: str, *errors: str) -> PlanExecutionResult:
            return PlanExecutionResult(state, log, reason, errors, states_before=tuple(before))

        for rounds in range(self.max_steps):
            if rounds:
                try:
                    following = self.replan(copy.deepcopy(ReplanRequest(state, plan, log, rounds)))
                    if following is None:
                        return result("abstained")
                    plan = self.validate(following)
                except Exception as error:
                    return result("policy_error", f"{type(error).__name__}: {error}")
            before.append(copy.deepcopy(state))
            outcome, experience = self._first_step(state, plan)
            state, log = outcome.state, (*log, experience)
            if outcome.done:
                return result("completed")
        return result("budget_exhausted")

    def _first_step(
        self, state: Any, plan: ExecutablePlan
    ) -> tuple[ActionOutcome, OutcomeExperience]:
        step, status = plan.steps[0], "observed"
        try:
            given = self.actions[step.action](copy.deepcopy(state), **copy.deepcopy(step.arguments))
            given = checked_outcome(given, step.action)
            parts = strict_json(given.state, "state"), strict_json(given.receipt, "receipt")
            outcome = ActionOutcome(*parts, given.done)
        except Exception as error:
            failure = {"error_type": type(error).__name__, "message": str(error)}
            outcome, status = ActionOutcome(state, failure), "error"
        return outcome, OutcomeExperience(
            plan.candidate_id,
            step.action,
            f"action:{uuid.uuid4().hex}",
            outcome.receipt,
            status,
            step.arguments,
            step.expected_observation,
        )
