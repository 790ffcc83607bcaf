"""Small pieces that the networks share."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Generic, Self, TypeVar

import torch
from torch import Tensor, nn

from tensorcode.networks.speedups.linear import QuickLinear

Inner = TypeVar("Inner", bound=nn.Module)


class Wrapped(nn.Module, Generic[Inner]):
    """Adds the `.module` that the artifact format has in the names of most layers."""

    def __init__(self, module: Inner) -> None:
        super().__init__()
        self.module = module

    def forward(self, values: Tensor) -> Tensor:
        result: Tensor = self.module(values)
        return result


def linear(inputs: int, outputs: int, *, bias: bool = True) -> Wrapped[nn.Linear]:
    return Wrapped(QuickLinear(inputs, outputs, bias=bias))


class Perceptron(nn.Sequential):
    """Two linear layers around a GELU, stored as `0` and `2`."""

    def __init__(self, inputs: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.extend([QuickLinear(inputs, hidden), nn.GELU(), QuickLinear(hidden, outputs)])

    @property
    def layers(self) -> tuple[nn.Linear, nn.Linear]:
        first, _, last = self
        assert isinstance(first, nn.Linear) and isinstance(last, nn.Linear)
        return first, last


class Freezable(nn.Module):
    """Owns a foundation as `model`. A frozen one has no gradients and no dropout."""

    model: Any

    def freeze(self, frozen: bool) -> None:
        self.frozen = frozen
        self.model.requires_grad_(not frozen)
        self.train(self.training)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.model.train(mode and not self.frozen)
        return self


def rows_at(table: Tensor, indices: Tensor) -> Tensor:
    """`table[indices]`, with a cheaper backward pass."""
    return table.index_select(0, indices.flatten()).view(*indices.shape, -1)


def masked_mean(rows: Tensor, mask: Tensor) -> Tensor:
    """[B, N, d] and [B, N] to [B, d]."""
    weights = mask / mask.sum(-1, keepdim=True).clamp(min=1)
    return (weights.to(rows.dtype).unsqueeze(1) @ rows).squeeze(1)


_mode_lock = threading.Lock()
_callers: Counter[nn.Module] = Counter()  # of the parts that were switched out of training


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """No dropout and no gradients. The last concurrent user of each part restores its mode."""
    with _mode_lock:
        switched = module.modules() if module.training or module in _callers else ()
        parts = [part for part in switched if part.training or part in _callers]
        _callers.update(parts)
        for part in parts:
            part.training = False
    try:
        with torch.no_grad():
            yield
    finally:
        with _mode_lock:
            _callers.subtract(parts)
            for part in parts:
                if not _callers[part]:
                    del _callers[part]
                    part.training = True
