"""The cross ranker on tensors: the foundation reads each candidate together with the context."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from tensorcode.networks import speedups
from tensorcode.networks.backbones.classifier import head_logits
from tensorcode.networks.backbones.encoder import TextEncoder, token_states
from tensorcode.networks.batches import EXACT, Array, Batch, Padding, Ragged, offsets_of
from tensorcode.networks.packing import runs_of_texts
from tensorcode.networks.rankers.links import Links
from tensorcode.networks.rankers.pairs import Pairing
from tensorcode.networks.rankers.standard import RankerNetwork, Ranking
from tensorcode.networks.workspace import ABLATIONS

# Cross-encoders spread their logits about four times as wide as a softmax over candidates should.
_SOFTENING = 0.25
# Tokens in one pass of the encoder without gradients, and the most whose activations are kept.
_CPU_PASS, _CPU_KEPT = 2_048, 16_384
_GPU_PASS = _GPU_KEPT = 65_536


class Readings(NamedTuple):
    logits: Tensor  # [B, C]: the foundation's own head, over all readings of a candidate
    rows: Tensor  # [B, N, h]: each token of the context, averaged over its readings
    means: Tensor  # [B, C, h]: the tokens of each candidate, averaged


class CrossNetwork(RankerNetwork):
    """The foundation's score, plus what the workspace and the links between candidates add."""

    reads_texts_alone = False
    batch_rows = 1024
    ablations = (*ABLATIONS, "no_links")
    # The links' few weights have far to go in a short run.
    link_lr = 3e-2
    notes = (
        "This is a cross ranker (`architecture_version` 2). It loads with tensorcode-lightning; "
        "the `tensorcode` package refuses it.",
        "A candidate's score depends on which other candidates are given.",
    )
    units: Tensor  # a scale and a shift

    def __init__(
        self, encoder: TextEncoder, pairing: Pairing, dimensions: int, slots: int, steps: int
    ) -> None:
        super().__init__(encoder, dimensions, slots, steps)
        self.pairing = pairing
        self.links = Links()
        self.register_buffer("units", torch.tensor([1.0, 0.0]))
        self.score.start_as_dot_product(0.0)
        torch.nn.init.constant_(self.links.trust, 1 / _SOFTENING)

    def batch(
        self, texts: Ragged, contexts: Ragged, candidates: Ragged, padding: Padding = EXACT
    ) -> Batch:
        return self.pairing.batch(texts, contexts, candidates, padding)

    def costs(self, contexts: Ragged, candidates: Ragged, labels: Ragged) -> Array:
        own = np.flatnonzero(candidates.lengths)
        values = np.concatenate([labels.values, candidates.values])
        sets = Ragged(values, offsets_of(np.append(labels.lengths, candidates.lengths[own])))
        numbers = np.cumsum(candidates.lengths > 0) * (candidates.lengths > 0)
        return self.pairing.costs(contexts, sets.take(numbers))

    def forward(self, batch: Batch, ablation: str | None = None) -> Ranking:
        logits, rows, means = batch["states"] if "states" in batch else self.states(batch)
        added, attention, relations = self.compare(
            self.projection(rows), self.projection(means), batch["context_mask"], ablation
        )
        scores = logits * (self.links.trust * _SOFTENING) + added
        scores = self.links(scores, batch, alone=ablation == "no_links")
        return Ranking(scores * self.units[0] + self.units[1], attention, relations)

    def states(self, batch: Batch) -> Readings:
        assert self.foundation is not None
        contexts, candidates = batch["context_mask"].shape, batch["candidate_mask"].shape
        sizes = [contexts.numel(), candidates.numel(), 1]
        sums = batch["ids"].new_zeros(sum(sizes), self.foundation.width, dtype=torch.float32)
        logits = []
        for span, (part_logits, states) in self._passes(batch):
            logits.append(part_logits)
            sums.index_add_(0, batch["row_of"][span], states.float())
        counts = _counts(batch["row_of"], len(sums)).unsqueeze(1)
        rows, means, _ = (sums / counts).split(sizes)
        pooled = _soft_maximum(torch.cat(logits), batch["candidate_of"], candidates.numel() + 1)
        return Readings(
            pooled[:-1].view(candidates), rows.view(*contexts, -1), means.view(*candidates, -1)
        )

    def _passes(self, batch: Batch) -> Iterator[tuple[slice, tuple[Tensor, Tensor]]]:
        """A batch too large for memory is encoded in parts, and again for its gradient."""
        size, kept = (_CPU_PASS, _CPU_KEPT) if batch["ids"].is_cpu else (_GPU_PASS, _GPU_KEPT)
        learns = torch.is_grad_enabled()
        # Sharded layers, which train without speed-ups, need as many passes on every rank.
        if len(batch["ids"]) <= (kept if learns else size) or (learns and not speedups.enabled()):
            yield slice(None), self._encode(batch)
            return
        for part in runs_of_texts(batch, size):
            again = checkpoint(self._encode, part, use_reentrant=False) if learns else None
            yield part["span"], again or self._encode(part)

    def _encode(self, packed: Batch) -> tuple[Tensor, Tensor]:
        assert self.foundation is not None
        model = self.foundation.model
        states = token_states(model.base_model, packed)
        firsts = states.index_select(0, packed["bounds"][:-1].clamp(max=len(states) - 1))
        return head_logits(model, firsts).squeeze(1).float(), states

    @torch.no_grad()
    def warm_start(self, scale: float, embedding_spread: float = 0.1) -> None:
        """Start from the foundation's own order, with everything else silent."""
        super().warm_start(0.0)
        self.links.trust.fill_(scale)

    @torch.no_grad()
    def rescale(self, scale: float, shift: float) -> None:
        self.units.mul_(scale)[1].add_(shift)


def _counts(groups: Tensor, count: int) -> Tensor:
    ones = torch.ones_like(groups, dtype=torch.float32)
    return ones.new_zeros(count).index_add_(0, groups, ones).clamp_(min=1)


def _soft_maximum(values: Tensor, groups: Tensor, count: int) -> Tensor:
    """The logarithm of each group's mean exponential, and 0 for an empty one."""
    zeros = values.new_zeros(count)
    top = zeros.scatter_reduce(0, groups, values.detach(), "amax", include_self=False)
    sums = zeros.index_add(0, groups, (values - top[groups]).exp())
    return top + (sums.where(sums > 0, 1.0) / _counts(groups, count)).log()
