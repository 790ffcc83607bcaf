"""Choosing when a cognitive Chatbot answers, by replaying validation receipts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.lightning.cognition.data import scores_of
from tensorcode.lightning.metrics import proportion
from tensorcode.tools.cognition.policy import Policy, Screening
from tensorcode.tools.cognition.verdict import verdict

_SUPPORT = (0.01, 0.05, 0.2, 0.5, 0.7)
# Such data holds no case that needs the veto, so left free, the search would switch it off.
_CONTRADICTION = (0.2, 0.5)
_LIKELIHOOD = tuple(step / 20 for step in range(20))


@dataclass(frozen=True)
class Selection:
    min_precision: float = 0.85
    min_abstention: float = 0.95

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            checks.number(value, f"selection.{name}", 0, 1)


class Trial(NamedTuple):
    policy: Policy
    screening: Screening
    exact_match: float
    answered: float
    precision: float
    surest_precision: float  # the low end of its interval
    abstention: float

    def meets(self, wanted: Selection) -> bool:
        return self.precision >= wanted.min_precision and self.abstention >= wanted.min_abstention


class Question(NamedTuple):
    candidates: list[Json]
    accepted: Sequence[str]


def trials(
    related: Sequence[Question], unrelated: Sequence[list[Json]], rules: Screening
) -> list[Trial]:
    """From each question's candidates, and those that it had with unrelated evidence."""
    results = []
    for support, contradiction, likelihood in product(_SUPPORT, _CONTRADICTION, _LIKELIHOOD):
        policy = Policy(support, contradiction, round(1 - support, 2))
        rules = replace(rules, min_likelihood=likelihood)
        replies = [_reply(question.candidates, policy, rules) for question in related]
        right = np.array(
            [scores_of(r, q.accepted)[0] for r, q in zip(replies, related, strict=True)]
        )
        given = np.array([reply is not None for reply in replies])
        precision = proportion(right[given])[:2] if given.any() else (0.0, 0.0)
        abstention = np.mean([_reply(own, policy, rules) is None for own in unrelated])
        shares = (right.mean(), given.mean(), *precision, abstention)
        results.append(Trial(policy, rules, *map(float, shares)))
    return results


def _reply(candidates: list[Json], policy: Policy, rules: Screening) -> str | None:
    selected = verdict(candidates, policy, rules).selected
    return selected["text"] if selected else None


def chosen(tried: Sequence[Trial], wanted: Selection) -> Trial:
    """The most right answers within the bounds, or failing that, the surest precision."""
    if passing := [trial for trial in tried if trial.meets(wanted)]:
        return max(passing, key=lambda t: (t.exact_match, t.precision, _caution(t)))
    return max(
        tried,
        key=lambda t: (min(t.abstention, wanted.min_abstention), t.surest_precision, _caution(t)),
    )


def _caution(trial: Trial) -> tuple[float, ...]:
    policy, likelihood = trial.policy, trial.screening.min_likelihood
    return trial.abstention, policy.min_support, -policy.max_contradiction, likelihood


def frontier(tried: Sequence[Trial], wanted: Selection) -> list[Json]:
    """What other values of `min_precision` would have given on the validation data."""
    points: list[Json] = []
    for trial in sorted(tried, key=lambda t: (t.answered, t.precision), reverse=True):
        better = trial.precision > (points[-1]["precision"] if points else 0)
        if better and trial.abstention >= wanted.min_abstention:
            points.append({"answered": trial.answered, "precision": trial.precision})
    return points
