"""A bounded loop of actions that the application supplies, chosen by a function it supplies."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from tensorcode import checks
from tensorcode.tools.plans import ExecutablePlan as ExecutablePlan
from tensorcode.tools.plans import PlanStep as PlanStep


@dataclass(frozen=True)
class ActionOutcome:
    """What an action returns: the new state, what it did, and whether the work is complete."""

    state: Any
    receipt: Any
    done: bool = False


@dataclass(frozen=True)
class ActionReceipt:
    step: int
    action: str
    effect: Any


@dataclass(frozen=True)
class ActionRequest:
    state: Any
    options: tuple[str, ...]
    step: int
    receipts: tuple[ActionReceipt, ...]


@dataclass(frozen=True)
class ActionLoopResult:
    state: Any
    receipts: tuple[ActionReceipt, ...]
    stop_reason: str


Actions = Mapping[str, Callable[..., ActionOutcome]]


def action_loop(
    *, chooser: Callable[..., Any], actions: Actions, max_steps: int
) -> Callable[..., ActionLoopResult]:
    """`loop(state, *, context=None)`. Errors of the chooser and the actions reach its caller."""
    require_callable(chooser, "chooser")
    known, budget = checked_actions(actions), checks.integer(max_steps, "max_steps", minimum=0)

    def loop(state: Any, *, context: object = None) -> ActionLoopResult:
        receipts: tuple[ActionReceipt, ...] = ()
        for step in range(budget):
            request = ActionRequest(state, tuple(known), step, copy.deepcopy(receipts))
            name = _chosen(chooser(request, context=context))
            if name is None:
                return ActionLoopResult(state, receipts, "abstained")
            outcome = checked_outcome(action_named(name, known)(state), name)
            state = outcome.state
            receipts += (ActionReceipt(step, name, copy.deepcopy(outcome.receipt)),)
            if outcome.done:
                return ActionLoopResult(state, receipts, "completed")
        return ActionLoopResult(state, receipts, "budget_exhausted")

    return loop


def _chosen(choice: Any) -> str | None:
    abstained = getattr(choice, "abstained", None) if hasattr(choice, "value") else None
    if abstained is True:
        return None
    name = choice.value if abstained is False else choice
    if not isinstance(name, str):
        raise TypeError("a chooser returns a name, or an object with `value` and `abstained`")
    return name


def require_callable(value: object, name: str) -> None:
    if not callable(value):
        raise TypeError(f"{name} must be callable, not a {type(value).__name__}")


def checked_actions(actions: Actions) -> Actions:
    """A copy, so that what may run is settled when the loop is made."""
    if not isinstance(actions, Mapping):
        raise TypeError("actions must map names to functions")
    for name, action in actions.items():
        require_callable(action, f"the action {checks.identifier(name, 'an action name')!r}")
    return dict(actions)


def action_named(name: str, actions: Actions) -> Callable[..., ActionOutcome]:
    if name not in actions:
        raise checks.unknown_names("action", [name], actions)
    return actions[name]


def checked_outcome(value: object, action: str) -> ActionOutcome:
    if not isinstance(value, ActionOutcome):
        raise TypeError(f"{action!r} returned a {type(value).__name__}, not an ActionOutcome")
    if value.done not in (True, False):
        raise TypeError(f"the `done` that {action!r} returned is not true or false")
    return value
