"""Choosing the next token."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

import torch
from torch import Tensor

from tensorcode import checks

STRATEGIES = ("greedy", "temperature", "topk", "topp")


@dataclass(frozen=True)
class Sampling:
    """Temperature applies before `topk` and `topp` cut; a temperature of 0 is greedy."""

    strategy: str = "greedy"
    temperature: float = 1.0
    top_k: int = 40
    top_p: float = 0.9

    def __post_init__(self) -> None:
        checks.choice(self.strategy, "strategy", STRATEGIES)
        checks.number(self.temperature, "temperature", minimum=0)
        checks.integer(self.top_k, "top_k")
        if not checks.number(self.top_p, "top_p", 0, 1):
            raise checks.refusal("top_p", "above 0", self.top_p)

    @property
    def is_greedy(self) -> bool:
        return self.strategy == "greedy" or self.temperature == 0

    def distribution(self, logits: Tensor) -> tuple[Tensor, Tensor | None]:
        """Weights [B, n] of the tokens that may be drawn, and their ids unless n is all of them."""
        logits, ids = logits.float(), None
        if self.strategy == "topk":
            logits, ids = logits.topk(min(self.top_k, logits.shape[1]))
        elif self.strategy == "topp":
            logits, ids = logits.sort(descending=True)
        below_best = logits - logits.amax(1, keepdim=True)
        weights = (below_best / max(self.temperature, 1e-30)).softmax(1)
        if self.strategy == "topp":
            weights[:, 1:] *= weights.cumsum(1)[:, :-1] < self.top_p
        return weights, ids

    def choose(self, logits: Tensor, sources: Sequence[Random]) -> Tensor:
        """[B, V] to [B, 1]. Each row has its own source, so a batch draws what single calls do."""
        if self.is_greedy:
            return logits.argmax(1, keepdim=True)
        weights, ids = self.distribution(logits)
        totals = weights.cumsum(1)
        draws = totals.new_tensor([[1 - source.random()] for source in sources])
        chosen = torch.searchsorted(totals, draws * totals[:, -1:])
        return chosen if ids is None else ids.gather(1, chosen)
