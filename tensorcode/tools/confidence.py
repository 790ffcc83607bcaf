"""How safe a choice is to act on, when to hand it over, and which of several labels to select."""

import base64
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError

_LARGEST_ODDS = 50.0


@dataclass(frozen=True)
class Confidence:
    """A logistic function of two signals, at most the top probability. It starts as just that."""

    of_similarity: float = 0.0
    of_odds: float = 1.0
    bias: float = 0.0
    #: Below it, the tool abstains.
    threshold: float = 0.0

    @classmethod
    def read(cls, extras: Json) -> Self:
        stored = checks.fields(extras.get("confidence", {}), "confidence", optional=asdict(cls()))
        return cls(**{k: checks.number(v, f"confidence.{k}") for k, v in stored.items()})

    def __call__(self, signals: Tensor) -> Tensor:
        similarity, odds = signals.unbind(1)
        fitted = similarity * self.of_similarity + odds * self.of_odds + self.bias
        return torch.minimum(fitted, odds).sigmoid()


@dataclass(frozen=True)
class SeveralLabels:
    """Each label is selected if its score reaches its threshold."""

    thresholds: dict[str, float] = field(default_factory=dict)  # 0 for any other
    #: Whether the best label is selected in any case, as no training row was without one.
    at_least_one: bool = True

    @classmethod
    def read(cls, extras: Json) -> Self | None:
        if "several_labels" not in extras:
            return None
        stored = checks.fields(extras["several_labels"], "several_labels", asdict(cls()), ())
        given = checks.fields(stored["thresholds"], "thresholds")
        thresholds = {name: checks.number(v, "a threshold") for name, v in given.items()}
        return cls(thresholds, checks.boolean(stored["at_least_one"], "at_least_one"))

    def leads(self, scores: Tensor, ids: list[str]) -> Tensor:
        """How far each score [B, C] lies above its threshold."""
        return scores - scores.new_tensor([self.thresholds.get(name, 0.0) for name in ids])

    def selected(self, scores: Tensor, ids: list[str]) -> Tensor:
        chosen = self.leads(scores, ids) >= 0
        if not self.at_least_one:
            return chosen
        is_best = torch.arange(len(ids), device=scores.device) == scores.argmax(1, keepdim=True)
        return chosen | (is_best & ~chosen.any(1, keepdim=True))


def similarities(summary: Tensor | None, centres: Tensor | None, scores: Tensor) -> Tensor:
    """The cosine between each text and the centre of its best label; 0 without centres."""
    if summary is None or centres is None:
        return torch.zeros_like(scores[:, 0])
    return nn.functional.cosine_similarity(summary.float(), centres[scores.argmax(1)])


def signals_of(scores: Tensor, similarity: Tensor, leads: Tensor | None = None) -> Tensor:
    """[B, 2]: the similarity, and the best label's log-odds or, of several, the closest call."""
    if leads is None:
        top, best = scores.max(1, keepdim=True)
        odds = top.squeeze(1) - scores.scatter(1, best, -torch.inf).logsumexp(1)
    else:
        odds = leads.abs().amin(1)
    return torch.stack([similarity, odds.clamp(max=_LARGEST_ODDS)], 1)


def centres_as_text(centres: Tensor) -> str:
    """Little-endian float16 in base64, which keeps the artifact to its standard files."""
    return base64.b64encode(centres.detach().cpu().numpy().astype("<f2").tobytes()).decode()


def centres_from_text(text: Any, shape: tuple[int, int]) -> Tensor:
    with suppress(TypeError, ValueError):
        centres = np.frombuffer(base64.b64decode(text, validate=True), "<f2").reshape(shape)
        if np.isfinite(centres).all():
            return torch.from_numpy(centres.astype(np.float32))
    raise InputError("label_centres does not hold one finite vector for each label")
