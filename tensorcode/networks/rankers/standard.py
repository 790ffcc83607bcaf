"""The standard ranker on tensors, and the batch that it takes."""

from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tensorcode.networks.backbones.encoder import TextEncoder
from tensorcode.networks.batches import EXACT, Array, Batch, Padding, Ragged, offsets_of, runs
from tensorcode.networks.layers import Wrapped, linear, rows_at
from tensorcode.networks.packing import mean_by_text, pack
from tensorcode.networks.rankers.scorer import Scorer
from tensorcode.networks.speedups.bags import bag_means, is_bare_table
from tensorcode.networks.workspace import ABLATIONS, Workspace, summarise


class Ranking(NamedTuple):
    scores: Tensor  # [B, C]
    attention: Tensor  # [B, K, N]
    relations: Tensor  # [B, K, K]


class SummarisedRanking(Ranking):
    summary: Tensor  # [B, d]: what the workspace made of each context


def summary_of(ranking: Ranking) -> Tensor | None:
    return ranking.summary if isinstance(ranking, SummarisedRanking) else None


def ranking_batch(
    texts: Ragged, contexts: Ragged, candidates: Ragged, padding: Padding = EXACT
) -> Batch:
    """Pack distinct token rows, with each example's context and candidates as indices of them.

    `candidates` may have a single row that all examples share. The batch adds `context` [B, N]
    (packed tokens) and `candidates` [B or 1, C] (packed texts), each with a mask.
    """
    starts = texts.offsets[contexts.values]
    ends = offsets_of(texts.offsets[contexts.values + 1] - starts)
    tokens = Ragged(runs(starts, ends), ends[contexts.offsets])
    context, context_mask = tokens.padded(padding.coarse(tokens.lengths.max()))
    choices, candidate_mask = candidates.padded(padding.exact_if_even(candidates.lengths))
    return pack(texts, padding) | {
        "context": context,
        "context_mask": context_mask,
        "candidates": choices,
        "candidate_mask": candidate_mask,
    }


class RankerNetwork(nn.Module):
    """Encodes each text alone, reads the context with the workspace, and scores candidates."""

    #: Whether a text's encoding is the same in every case, so that it can be kept and reused.
    reads_texts_alone: ClassVar[bool] = True
    #: Bounds the padded context rows and candidates of one batch of predictions.
    batch_rows: ClassVar[int] = 8192
    ablations: ClassVar[tuple[str, ...]] = ABLATIONS
    link_lr: ClassVar[float | None] = None
    #: For the card's list of limits.
    notes: ClassVar[tuple[str, ...]] = ()

    def __init__(self, encoder: TextEncoder | int, dimensions: int, slots: int, steps: int) -> None:
        """`encoder` is a foundation, or the number of ids of a vocabulary."""
        super().__init__()
        self.workspace = Workspace(dimensions, slots, steps)
        self.encode: Wrapped[nn.Embedding | TextEncoder] = Wrapped(
            nn.Embedding(encoder, dimensions) if isinstance(encoder, int) else encoder
        )
        if isinstance(encoder, TextEncoder):
            self.projection = linear(encoder.width, dimensions)
        self.query = linear(dimensions, dimensions)
        self.candidate = linear(dimensions, dimensions)
        self.score = Scorer(dimensions)

    @property
    def foundation(self) -> TextEncoder | None:
        encoder = self.encode.module
        return encoder if isinstance(encoder, TextEncoder) else None

    def batch(
        self, texts: Ragged, contexts: Ragged, candidates: Ragged, padding: Padding = EXACT
    ) -> Batch:
        return ranking_batch(texts, contexts, candidates, padding)

    def costs(self, contexts: Ragged, candidates: Ragged, labels: Ragged) -> Array:
        """The work for each case, from token counts. One without candidates has the labels."""
        averaged_once = self.foundation and self.foundation.frozen
        of_candidates = candidates.lengths if averaged_once else candidates.sums
        return np.asarray(contexts.sums + of_candidates + len(labels.values) // 8)

    def states(self, batch: Batch) -> Any:
        """The foundation's part of the work, which a batch may bring along as `states`."""
        return self.encode.module(batch)

    def forward(self, batch: Batch, ablation: str | None = None) -> Ranking:
        return self.rank(*self.embed(batch), batch, ablation)

    def embed(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The context rows [B, N, d] and the mean of each text [U, d]."""
        encoder = self.encode.module
        if isinstance(encoder, TextEncoder):
            states = batch["states"].float() if "states" in batch else encoder(batch)
            # The projection is linear, so candidates are averaged first and projected once.
            rows, means = rows_at(states, batch["context"]), mean_by_text(states, batch)
            return self.projection(rows), self.projection(means)
        if batch["ids"].is_cuda or not is_bare_table(encoder):
            # `rows_at` has the cheaper backward pass.
            is_quick = batch["ids"].is_cuda and is_bare_table(encoder)
            states = rows_at(encoder.weight, batch["ids"]) if is_quick else encoder(batch["ids"])
            return rows_at(states, batch["context"]), mean_by_text(states, batch).to(states.dtype)
        return _embed_as_bags(encoder, batch)

    def rank(self, rows: Tensor, means: Tensor, batch: Batch, ablation: str | None) -> Ranking:
        candidates = rows_at(means, batch["candidates"])
        return self.compare(rows, candidates, batch["context_mask"], ablation)

    def compare(self, rows: Tensor, means: Tensor, mask: Tensor, ablation: str | None) -> Ranking:
        slots, attention, relations = self.workspace(rows, mask)
        summary = summarise(slots, rows, mask, ablation)
        scores = self.score(self.query(summary), self.candidate(means))
        ranking = SummarisedRanking(scores, attention, relations)
        ranking.summary = summary
        return ranking

    def vectors(self, batch: Batch, ablation: str | None = None) -> tuple[Tensor, Tensor]:
        """Each context's summary [B, d], and the means [C, d] of the candidates that all share."""
        (rows, means), mask = self.embed(batch), batch["context_mask"]
        summary = summarise(self.workspace(rows, mask).slots, rows, mask, ablation)
        return summary, rows_at(means, batch["candidates"][0])

    def rescale(self, scale: float, shift: float) -> None:
        """Make every score `scale` × what it was + `shift`."""
        self.score.rescale(scale, shift)

    @torch.no_grad()
    def add_rows(self, count: int) -> None:
        """Give a vocabulary more ids, which start random and about as large as the others."""
        table = self.encode.module
        assert isinstance(table, nn.Embedding)
        added = torch.randn(count, table.embedding_dim).to(table.weight) * table.weight.std()
        self.encode.module = nn.Embedding.from_pretrained(torch.cat([table.weight, added]), False)

    @torch.no_grad()
    def warm_start(self, scale: float, embedding_spread: float = 0.1) -> None:
        """Start as `scale` × the dot product of mean-pooled texts."""
        self.workspace.start_as_mean()
        self.score.start_as_dot_product(scale)
        layers = [self.query.module, self.candidate.module]
        encoder = self.encode.module
        if isinstance(encoder, nn.Embedding):
            encoder.weight.normal_(std=embedding_spread)
            encoder.weight[0] = 0  # training seldom meets the unknown word, so it starts silent
        else:
            layers.append(self.projection.module)
        for layer in layers:
            square = layer.in_features == layer.out_features
            (nn.init.eye_ if square else nn.init.orthogonal_)(layer.weight)
            layer.bias.zero_()


def _embed_as_bags(table: nn.Embedding, batch: Batch) -> tuple[Tensor, Tensor]:
    """No [T, d] is built. For one gradient, each context token joins as a bag of its own."""
    ids, bounds, context = batch["ids"], batch["bounds"], batch["context"]
    if not torch.is_grad_enabled():
        return table(ids[context]), bag_means(table, ids, bounds)
    singles = torch.arange(len(ids) + 1, len(ids) + context.numel() + 1)
    bags = bag_means(table, torch.cat([ids, ids[context.view(-1)]]), torch.cat([bounds, singles]))
    means, rows = bags.split([len(bounds) - 1, len(singles)])
    return rows.view(*context.shape, -1), means
