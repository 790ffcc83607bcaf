"""Run a network over any number of token rows, in packs of bounded size."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from tensorcode.networks.batches import Batch, Ragged, sorted_batches, to_device
from tensorcode.networks.packing import pack

# A CPU is fastest while activations stay in its caches; a GPU needs large packs to be busy.
_CPU_TOKENS = 2_048
_GPU_TOKENS = 32_768


def by_packs(network: Callable[[Batch], Tensor], rows: Ragged, device: torch.device) -> Tensor:
    """One result for each row, in order. Rows of similar length share a pack."""
    budget = _CPU_TOKENS if device.type == "cpu" else _GPU_TOKENS
    parts = sorted_batches(rows.lengths, len(rows), budget)
    results = [network(to_device(pack(rows.take(part)), device)) for part in parts]
    return torch.cat(results)[torch.from_numpy(np.argsort(np.concatenate(parts)))]
