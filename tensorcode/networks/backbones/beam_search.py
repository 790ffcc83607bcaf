"""Beam search with the results that transformers gives under its default settings."""

from dataclasses import dataclass, field
from typing import Protocol

import torch
from torch import Tensor


class Decoding(Protocol):
    def logits(self, ids: Tensor) -> Tensor:
        """From the latest token of each beam [prompts, beams] to [prompts, beams, vocabulary]."""

    def keep(self, beams: list[int], prompts: list[int]) -> None:
        """Go on from these beams, numbered through all prompts, which belong to these prompts."""


@dataclass
class _Search:
    """That of one prompt. A finished text is judged by its mean log-probability."""

    width: int
    running: list[tuple[float, list[int]]] = field(default_factory=lambda: [(0.0, [])])
    finished: list[tuple[float, list[int]]] = field(default_factory=list)

    def advance(
        self, options: list[tuple[float, int, int]], ends: list[int], limit: int
    ) -> list[int]:
        """Take the best (total, beam, token) options; return the beams to go on from, if any."""
        before, length = self.running, len(self.running[0][1]) + 1
        parents: list[int] = []
        self.running = []
        for rank, (total, beam, token) in enumerate(options):
            ids = [*before[beam][1], token]
            if token in ends or length == limit:
                self.finished += [(total / length, ids)] * (rank < self.width)
            elif len(parents) < self.width:
                self.running.append((total, ids))
                parents.append(beam)
        self.finished = sorted(self.finished, key=lambda text: -text[0])[: self.width]
        full = len(self.finished) == self.width
        hopeless = not parents or (full and self.running[0][0] / length <= self.finished[-1][0])
        return [] if hopeless else parents


def beam_search(
    decoding: Decoding, first: Tensor, width: int, ends: list[int], limit: int
) -> list[list[int]]:
    """The `width` best outputs of each prompt in turn, from its first token [prompts, 1]."""
    searches = [_Search(width) for _ in first]
    going, ids, totals = searches, first, torch.zeros(first.shape, device=first.device)
    while going:
        scores = decoding.logits(ids).log_softmax(-1) + totals.unsqueeze(2)
        # Enough options that `width` go on even if every beam can also end.
        best, places = scores.flatten(1).topk((1 + len(ends)) * width)
        beams, prompts = [], []
        for row, (values, flat) in enumerate(zip(best.tolist(), places.tolist(), strict=True)):
            options = [(v, *divmod(p, scores.shape[2])) for v, p in zip(values, flat, strict=True)]
            parents = going[row].advance(options, ends, limit)
            beams += [row * ids.shape[1] + parent for parent in parents]
            prompts += [row] * bool(parents)
        if going := [going[row] for row in prompts]:
            decoding.keep(beams, prompts)
            ids = ids.new_tensor([[text[-1] for _, text in own.running] for own in going])
            totals = totals.new_tensor([[total for total, _ in own.running] for own in going])
    return [text for search in searches for _, text in search.finished]
