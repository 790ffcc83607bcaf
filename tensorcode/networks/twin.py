"""Runs a small module's own `forward` on NumPy views of its weights.

One tiny example is bound by the cost of each call and not by arithmetic, and a NumPy call costs
a fraction of a PyTorch one. The `forward` may use only what tensors and arrays have in common.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tensorcode.networks.batches import Array
from tensorcode.networks.speedups.linear import QuickLinear, quick_linear

# Above this many multiplications in one product, NumPy's BLAS would start threads of its own.
_TINY_PRODUCT = 2**18


def suits_twin(example: Tensor, weight: Tensor, multiplications: int) -> bool:
    """For a batch of one whose largest product takes so many `multiplications`."""
    return (
        multiplications <= _TINY_PRODUCT
        and torch.is_inference_mode_enabled()
        and example.is_cpu
        and example.shape[0] == 1
        and example.dtype == weight.dtype == torch.float32
    )


def softmax(values: Any) -> Any:
    """Over the last axis of a tensor or an array."""
    if isinstance(values, Tensor):
        return values.softmax(-1)
    powers = np.exp(values - np.maximum.reduce(values, -1, keepdims=True))
    return powers / np.add.reduce(powers, -1, keepdims=True)


def affine(values: Any, weight: Any, bias: Any = None) -> Any:
    """A linear layer's arithmetic, on tensors or on arrays."""
    if isinstance(values, Tensor):
        return quick_linear(values, weight, bias)
    return values @ weight.T if bias is None else values @ weight.T + bias


def _linear(layer: Any, values: Array) -> Any:
    return affine(values, layer.weight, layer.bias)


def _gelu(_: Any, values: Array) -> Any:
    errors = torch.from_numpy(values * 0.5**0.5).erf_().numpy()  # NumPy has no erf
    return (errors + 1) * values * 0.5


def _gru(cell: Any, values: Array, state: Array) -> Any:
    d = state.shape[1]
    given, held = values @ cell.weight_ih.T + cell.bias_ih, state @ cell.weight_hh.T + cell.bias_hh
    gates = 1 / (1 + np.exp(-(given + held)[:, : 2 * d]))
    new = np.tanh(given[:, 2 * d :] + gates[:, :d] * held[:, 2 * d :])
    return new + gates[:, d:] * (state - new)


def _in_turn(sequence: Any, values: Array) -> Any:
    for layer in sequence:
        values = layer(values)
    return values


_FORWARDS: dict[Any, Callable[..., Any]] = {
    nn.Linear.forward: _linear,
    QuickLinear.forward: _linear,
    nn.GELU.forward: _gelu,
    nn.GRUCell.forward: _gru,
    nn.Sequential.forward: _in_turn,
}


class Twin:
    """Views follow writes to the weights; a weight or layer that was replaced gets new ones."""

    def __init__(self, *parts: str) -> None:
        """Of the whole module, or only of the `parts` that are named."""
        self._parts = parts
        self._built: tuple[Any, list[Any], list[Any], object] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._parts

    def run(self, function: Callable[..., Any], module: nn.Module, *tensors: Tensor) -> Any:
        """`function(module, *tensors)` on arrays."""
        built = self._built
        if built is None or _identity(built[1], built[2]) != built[3]:
            built = self._built = self._build(module)
        with np.errstate(all="ignore"):  # as in PyTorch, callers check the result
            return function(built[0], *[tensor.numpy() for tensor in tensors])

    def _build(self, module: nn.Module) -> tuple[Any, list[Any], list[Any], object]:
        parts = nn.ModuleDict({name: getattr(module, name) for name in self._parts})
        mirrored = parts if self._parts else module
        layers = [part._modules for part in (module, *mirrored.modules()) if part._modules]
        weights = [part._parameters for part in mirrored.modules() if part._parameters]
        return _mirror(mirrored), layers, weights, _identity(layers, weights)


def _identity(layers: list[Any], weights: list[Any]) -> object:
    parts = [part for named in layers for part in named.values()]
    return parts, [t.data_ptr() for named in weights for t in named.values() if t is not None]


def _mirror(module: nn.Module) -> Any:
    children = {name: _mirror(child) for name, child in module.named_children()}
    views = {name: t if t is None else t.detach().numpy() for name, t in module._parameters.items()}
    settings = {name: value for name, value in vars(module).items() if type(value) is int}
    forward = _FORWARDS.get(type(module).forward, type(module).forward)
    twin = type("Twin", (), {"__call__": forward, "__iter__": lambda _: iter(children.values())})()
    vars(twin).update(settings | views | children)
    return twin
