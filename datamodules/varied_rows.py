"""Batches that tune an encoder on a table: texts with tokens left out, and the labels' names."""

from collections.abc import Sequence

import numpy as np
import torch

from tensorcode.networks.batches import Array, Batch, Padding, Ragged, offsets_of
from tensorcode.networks.rankers.standard import ranking_batch

from .base import Encoded

#: A split and one of its rows.
Place = tuple[Encoded, int]


def varied_batch(
    places: Sequence[Place], share: float, generator: np.random.Generator, padding: Padding
) -> Batch:
    def cells(name: str) -> list[Array]:
        return [split.tables["rows"].ragged(name)[row] for split, row in places]

    def tokens(split: Encoded, texts: Array) -> list[Array]:
        return list(map(split.tables["texts"].ragged("tokens").__getitem__, texts))

    contexts, first = cells("context"), places[0][0]
    own = [
        t for (split, _), texts in zip(places, contexts, strict=True) for t in tokens(split, texts)
    ]
    names = tokens(first, first.tables["sets"].ragged("candidates")[0])
    texts = with_tokens_deleted(_joined([*own, *names]), len(own), share, generator)
    numbers = np.arange(len(texts))
    labels = Ragged(numbers[len(own) :], np.array([0, len(names)]))
    batch = ranking_batch(
        texts, Ragged(numbers[: len(own)], _joined(contexts).offsets), labels, padding
    )
    indices = _joined(cells("target_index"))
    width = padding.coarse(max(indices.lengths.max(), 1))
    batch["target_index"], batch["target_mask"] = indices.padded(width)
    batch["target_value"], _ = _joined(cells("target_value")).padded(width)
    weights = [split.tables["rows"].array("weight")[row] for split, row in places]
    return batch | {"weight": torch.from_numpy(np.array(weights))}


def _joined(rows: Sequence[Array]) -> Ragged:
    return Ragged(np.concatenate(rows), offsets_of(np.array([len(row) for row in rows])))


def with_tokens_deleted(
    texts: Ragged, count: int, share: float, generator: np.random.Generator
) -> Ragged:
    """From the first `count` texts. Each keeps its first and last token, and one between them."""
    kept = generator.random(len(texts.values)) >= share
    starts, ends = texts.offsets[:-1], texts.offsets[1:]
    middle = starts + generator.integers(texts.lengths.clip(3) - 2) + (texts.lengths > 2)
    kept[starts], kept[middle], kept[ends - 1], kept[texts.offsets[count] :] = (True,) * 4
    return Ragged(texts.values[kept], offsets_of(kept)[texts.offsets])
