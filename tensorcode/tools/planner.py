"""The Planner: predicts the outcome of each plan and selects the highest."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import torch
from torch import Tensor

from tensorcode.files import PathLike
from tensorcode.networks.losses import squared_error
from tensorcode.text.prompts import PLAN_PROPOSAL
from tensorcode.tools.actions import Actions
from tensorcode.tools.executor import PlanExecutor, Replan
from tensorcode.tools.plans import (
    ExecutablePlan,
    OutcomeExperience,
    PlanExecutionResult,
    PlanStep,
    ReplanRequest,
)
from tensorcode.tools.proposer import Proposer
from tensorcode.tools.ranker import Inputs
from tensorcode.tools.ranker_config import RANKER_FIELDS
from tensorcode.tools.ranking_inputs import PLANS, outcome_target

__all__ = [
    "ExecutablePlan",
    "OutcomeExperience",
    "PlanExecutionResult",
    "PlanStep",
    "Planner",
    "ReplanRequest",
]


class Planner(Proposer):
    """Predicts each plan's outcome for a goal, and selects the highest."""

    config_fields = (*RANKER_FIELDS, "generator")
    keys = PLANS
    gives_probabilities = False
    proposes = "plan"
    default_wording = PLAN_PROPOSAL
    nothing_generated = "no_generated_plans"

    @classmethod
    def from_foundations(
        cls,
        encoder_repo: PathLike,
        generator_repo: PathLike,
        *,
        encoder_revision: str | None = None,
        generator_revision: str | None = None,
        generator_options: Mapping[str, Any] | None = None,
        local_files_only: bool = False,
        **options: Any,
    ) -> Self:
        """A Planner that can propose plans. `options` are configuration fields."""
        options["local_files_only"] = local_files_only
        tool = cls.from_foundation(encoder_repo, revision=encoder_revision, **options)
        given = {"local_files_only": local_files_only, **(generator_options or {})}
        tool.add_generator(generator_repo, revision=generator_revision, **given)
        return tool

    def loss(self, inputs: Inputs, targets: Any) -> Tensor:
        """Squared error against `{candidate_id, outcome}`, or against one outcome a plan.

        Args:
            inputs: The `goal`, its `evidence` and the `plans`.
            targets: What was observed, in one of those forms.
        """
        case, scores = self.scored(inputs)
        indices, outcomes = (
            torch.tensor([part], device=scores.device)
            for part in outcome_target(targets, case.candidate_ids, complete=True)
        )
        return squared_error(scores, indices, outcomes).mean()

    def generation_loss(self, inputs: Inputs, targets: str | Sequence[str]) -> Tensor:
        return self.proposal_loss(inputs, targets)

    def new_executor(self, *, actions: Actions, replan: Replan, max_steps: int) -> PlanExecutor:
        """`executor(state, plan)` runs at most `max_steps` of the application's actions.

        Args:
            actions: Your functions by name. Each takes the state and returns an `ActionOutcome`.
            replan: Gives the plan to go on with after a step, or None.
            max_steps: The most actions that one call runs.
        """
        return PlanExecutor(actions, replan, max_steps)
