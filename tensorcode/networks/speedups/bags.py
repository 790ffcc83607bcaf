"""Means of embedding rows on a CPU, with a gradient that touches only the rows that were read."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tensorcode.networks import speedups
from tensorcode.networks.batches import Array
from tensorcode.networks.speedups import private_torch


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


def is_bare_table(table: nn.Module) -> bool:
    """Whether a shortcut may read its rows without calling it: no adapter, pruning or hook."""
    return speedups.enabled() and type(table) is nn.Embedding and not private_torch.has_hooks(table)


def bag_means(table: nn.Embedding, ids: Tensor, bounds: Tensor) -> Tensor:
    """[bags, d]: the mean of the rows `ids[bounds[i]:bounds[i + 1]]` for each i."""
    sums: Tensor = (_SparseBagSums.apply if table.sparse else _bag_sums)(table.weight, ids, bounds)
    # Dividing here is several times as fast as the kernel's own means.
    sizes = np.maximum(_sizes(bounds), 1, dtype=np.float32)
    return sums.div_(torch.from_numpy(sizes[:, None]))


def _sizes(bounds: Tensor) -> Array:
    places = bounds.numpy()
    sizes: Array = places[1:] - places[:-1]
    return sizes


def _bag_sums(rows: Tensor, ids: Tensor, bounds: Tensor) -> Tensor:
    # For rows that could need a gradient, the kernel also prepares a backward pass.
    rows = rows if torch.is_grad_enabled() else rows.detach()
    return nn.functional.embedding_bag(ids, rows, bounds, mode="sum", include_last_offset=True)


class _SparseBagSums(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, ids: Tensor, bounds: Tensor) -> Tensor:
        ctx.ids, ctx.sizes, ctx.shape = ids.numpy(), _sizes(bounds), table.shape
        return _bag_sums(table, ids, bounds)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        # Sorted by id, the bags that hold an id form a bag of gradient rows themselves.
        shift = len(ctx.sizes).bit_length()
        kind = np.int32 if ctx.shape[0] << shift < 2**31 else np.int64  # it sorts faster
        owners = np.arange(len(ctx.sizes), dtype=kind).repeat(ctx.sizes)
        pairs = np.sort(ctx.ids.astype(kind) << shift | owners)
        ids, bags = pairs >> shift, pairs & (1 << shift) - 1
        bounds = np.concatenate([[True], ids[1:] != ids[:-1], [True]]).nonzero()[0].astype(kind)
        rows = _bag_sums(gradient, torch.from_numpy(bags), torch.from_numpy(bounds))
        read = torch.from_numpy(ids[bounds[:-1]].astype(np.int64)).unsqueeze(0)
        sparse = torch.sparse_coo_tensor(
            read, rows, ctx.shape, is_coalesced=True, check_invariants=False
        )
        return sparse, None, None
