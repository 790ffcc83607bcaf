"""Run a network over any number of token rows, in packs of bounded size."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from tensorcode.networks.batches import Array, Batch, Ragged, to_device
from tensorcode.networks.packing import pack

# A CPU is fastest while activations stay in its caches; a GPU needs large packs to be busy.
_CPU_TOKENS = 2_048
_GPU_TOKENS = 32_768


def by_packs(network: Callable[[Batch], Tensor], rows: Ragged, device: torch.device) -> Tensor:
    """One result for each row, in order. Rows of similar length share a pack."""
    order = np.argsort(-rows.lengths, kind="stable")
    budget = _CPU_TOKENS if device.type == "cpu" else _GPU_TOKENS
    results = [
        network(to_device(pack(rows.take(part)), device))
        for part in _parts(order, rows.lengths, budget)
    ]
    return torch.cat(results)[torch.from_numpy(np.argsort(order))]


def _parts(longest_first: Array, lengths: Array, budget: int) -> Iterator[Array]:
    while len(longest_first):
        count = max(budget // max(lengths[longest_first[0]], 1), 1)
        yield longest_first[:count]
        longest_first = longest_first[count:]
