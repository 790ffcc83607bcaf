"""Means of embedding rows on a CPU, with a gradient that touches only the rows that were read."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn


@contextmanager
def sparse_gradients(tables: Sequence[nn.Embedding]) -> Iterator[None]:
    """Only for tables that already have a dense gradient to add to, as in a training step."""
    for table in tables:
        table.sparse = True
    try:
        yield
    finally:
        for table in tables:
            table.sparse = False


def bag_means(table: nn.Embedding, ids: Tensor, bounds: Tensor) -> Tensor:
    """[bags, d]: the mean of the rows `ids[bounds[i]:bounds[i + 1]]` for each i."""
    if table.sparse:
        means: Tensor = _SparseBagMeans.apply(table.weight, ids, bounds)
        return means
    return nn.functional.embedding_bag(ids, table.weight, bounds, include_last_offset=True)


class _SparseBagMeans(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, ids: Tensor, bounds: Tensor) -> Tensor:
        ctx.save_for_backward(ids, bounds)
        ctx.shape = table.shape
        sums = nn.functional.embedding_bag(
            ids, table.detach(), bounds, mode="sum", include_last_offset=True
        )
        return sums.div_(bounds.diff().clamp_(min=1).unsqueeze(1))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        ids, bounds = ctx.saved_tensors
        sizes = bounds.diff()
        # Sorted by id, the bags that hold an id form a bag of gradient rows themselves.
        pairs = np.sort(ids.numpy() << 32 | np.repeat(np.arange(len(sizes)), sizes.numpy()))
        sorted_ids = pairs >> 32
        starts = np.flatnonzero(np.diff(sorted_ids, prepend=-1))
        rows = nn.functional.embedding_bag(
            torch.from_numpy(pairs & 0xFFFFFFFF),
            gradient / sizes.clamp(min=1).unsqueeze(1),
            torch.from_numpy(starts),
            mode="sum",
        )
        read = torch.from_numpy(sorted_ids[starts]).unsqueeze(0)
        sparse = torch.sparse_coo_tensor(
            read, rows, ctx.shape, is_coalesced=True, check_invariants=False
        )
        return sparse, None, None
