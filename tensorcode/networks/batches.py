"""Batches as flat dictionaries, and the arrays of uneven rows that they are built from."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tensorcode.text.tokenizer import Tokens

Array = NDArray[Any]
#: Tensors, and hashable constants such as a length. One CUDA graph serves one set of shapes
#: and constants.
Batch = dict[str, Any]
# Rows longer than this are copied faster as slices than value by value.
_LONG_ROW = 64


class LossTerms(NamedTuple):
    """A loss as a sum and a count, so that batches and ranks add up and divide once."""

    total: Tensor
    weight: Tensor

    def mean(self) -> Tensor:
        return self.total / self.weight


@dataclass(frozen=True)
class Padding:
    """How far sizes are rounded up: not at all, or to the few shapes that CUDA graphs need."""

    static: bool = False

    def fine(self, size: int) -> int:
        """For the size that decides the cost: at most an eighth more."""
        step = max(8, 1 << max(int(size).bit_length() - 4, 0))
        return -(-int(size) // step) * step if self.static else int(size)

    def coarse(self, size: int) -> int:
        """For sizes that cost little: the next power of two."""
        return 1 << (int(size) - 1).bit_length() if self.static else int(size)

    def exact_if_even(self, lengths: Array) -> int:
        """For a width that most data never varies, such as the number of candidates."""
        longest = int(lengths.max())
        return longest if longest == lengths.min() else self.coarse(longest)


EXACT = Padding()


def offsets_of(lengths: Array) -> Array:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, out=offsets[1:], dtype=np.int64)
    return offsets


def runs(starts: Array, offsets: Array) -> Array:
    """Consecutive integers from each start, laid end to end at the given offsets."""
    shifts = (starts - offsets[:-1]).repeat(offsets[1:] - offsets[:-1])
    return np.asarray(shifts + np.arange(offsets[-1]))


@dataclass(frozen=True)
class Ragged:
    """Rows of different lengths in one array: row i is `values[offsets[i]:offsets[i + 1]]`."""

    values: Array
    offsets: Array

    @classmethod
    def of(cls, rows: Sequence[Sequence[Any]], dtype: type = np.int64) -> Self:
        offsets = offsets_of(np.fromiter(map(len, rows), np.int64, len(rows)))
        return cls(np.fromiter(chain.from_iterable(rows), dtype, offsets[-1]), offsets)

    @classmethod
    def of_ids(cls, texts: Iterable[Tokens], dtype: type = np.int64) -> Self:
        return cls.of([tokens.ids for tokens in texts], dtype)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> Array:
        return self.values[self.offsets[row] : self.offsets[row + 1]]

    @property
    def lengths(self) -> Array:
        return np.asarray(self.offsets[1:] - self.offsets[:-1])

    @property
    def sums(self) -> Array:
        return np.diff(offsets_of(self.values)[self.offsets])

    def take(self, rows: Array) -> "Ragged":
        starts, ends = self.offsets[rows], self.offsets[rows + 1]
        offsets = offsets_of(ends - starts)
        if offsets[-1] > _LONG_ROW * len(rows):
            # Rows that follow one another, as the texts of a record do, are copied as one.
            edges = np.concatenate([[True], starts[1:] != ends[:-1], [True]])
            slices = map(slice, starts[edges[:-1]].tolist(), ends[edges[1:]].tolist())
            return Ragged(np.concatenate(list(map(self.values.__getitem__, slices))), offsets)
        return Ragged(self.values[runs(starts, offsets)], offsets)

    def padded(self, width: int | None = None, fill: float = 0) -> tuple[Tensor, Tensor]:
        """Values [rows, width] padded on the right, and their mask. Integers become int64."""
        lengths = self.lengths
        mask = np.arange(width or lengths.max()) < lengths[:, None]
        dtype = np.int64 if self.values.dtype.kind in "iu" else self.values.dtype
        values = np.full(mask.shape, fill, dtype)
        values[mask] = self.values
        return torch.from_numpy(values), torch.from_numpy(mask)


class TokenRows(NamedTuple):
    ids: Ragged
    cut: Array  # whether each text was longer than the limit

    @classmethod
    def of(cls, texts: Sequence[Tokens], dtype: type = np.int64) -> "TokenRows":
        ids = Ragged.of_ids(texts, dtype)
        return cls(ids, ids.lengths < [tokens.full_length for tokens in texts])


def once_if_shared(rows: list[Any]) -> list[Any]:
    """A single row if all are equal, which a batch then shares."""
    return rows[:1] if rows.count(rows[0]) == len(rows) else rows


def renumbered(first: Ragged, second: Ragged) -> tuple[Array, Ragged, Ragged]:
    """The distinct values of both, in rising order, and both with places in that list instead."""
    used, places = np.unique(np.concatenate([first.values, second.values]), return_inverse=True)
    size = len(first.values)
    return used, Ragged(places[:size], first.offsets), Ragged(places[size:], second.offsets)


def sorted_batches(costs: Array, max_rows: int, max_cost: int) -> list[Array]:
    """Rows of like cost that fit once padded. The costliest lead, so a lack of memory shows."""
    rows, batches = np.argsort(-costs.astype(np.int64), kind="stable"), []
    while len(rows):
        size = max(min(max_cost // max(int(costs[rows[0]]), 1), max_rows), 1)
        batches.append(rows[:size])
        rows = rows[size:]
    return batches


def to_device(batch: Batch, device: torch.device) -> Batch:
    if device.type == "cpu":
        return batch
    return {
        name: value.to(device, non_blocking=True) if isinstance(value, Tensor) else value
        for name, value in batch.items()
    }
