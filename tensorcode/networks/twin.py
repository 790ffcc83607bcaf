"""Runs a small module's own `forward` on NumPy views of its weights.

One tiny example is bound by the cost of each call and not by arithmetic, and a NumPy call costs
a fraction of a PyTorch one. The `forward` may use only what tensors and arrays have in common.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tensorcode.networks.batches import Array


def softmax(values: Any) -> Any:
    """Over the last axis of a tensor or an array."""
    if isinstance(values, Tensor):
        return values.softmax(-1)
    powers = np.exp(values - np.maximum.reduce(values, -1, keepdims=True))
    return powers / np.add.reduce(powers, -1, keepdims=True)


class _Namespace(SimpleNamespace):
    def __call__(self, *arguments: Any) -> Any:
        return self.forward(self, *arguments)


def _linear(layer: _Namespace, values: Array) -> Any:
    product = values @ layer.weight.T
    return product if layer.bias is None else product + layer.bias


def _gelu(_: _Namespace, values: Array) -> Any:
    return nn.functional.gelu(torch.from_numpy(values)).numpy()  # NumPy has no erf


def _gru(cell: _Namespace, values: Array, state: Array) -> Any:
    d = state.shape[1]
    given, held = values @ cell.weight_ih.T + cell.bias_ih, state @ cell.weight_hh.T + cell.bias_hh
    gates = 1 / (1 + np.exp(-(given + held)[:, : 2 * d]))
    new = np.tanh(given[:, 2 * d :] + gates[:, :d] * held[:, 2 * d :])
    return new + gates[:, d:] * (state - new)


def _in_turn(sequence: _Namespace, values: Array) -> Any:
    for layer in sequence.children:
        values = layer(values)
    return values


_FORWARDS: dict[Any, Callable[..., Any]] = {
    nn.Linear.forward: _linear,
    nn.GELU.forward: _gelu,
    nn.GRUCell.forward: _gru,
    nn.Sequential.forward: _in_turn,
}


class Twin:
    """Views follow writes to the weights; a weight or layer that was replaced gets new ones."""

    def __init__(self) -> None:
        self._built: tuple[_Namespace, list[Callable[[], bool]]] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()

    def of(self, module: nn.Module) -> Any:
        built = self._built
        if built is None or not all(holds() for holds in built[1]):
            conditions: list[Callable[[], bool]] = []
            built = self._built = _mirror(module, conditions), conditions
        return built[0]


def _mirror(module: nn.Module, conditions: list[Callable[[], bool]]) -> _Namespace:
    parameters, modules = module._parameters, module._modules
    known_modules = dict(modules)
    addresses = [tensor.data_ptr() for tensor in parameters.values() if tensor is not None]
    if modules:
        conditions.append(lambda: modules == known_modules)
    if addresses:
        conditions.append(
            lambda: [t.data_ptr() for t in parameters.values() if t is not None] == addresses
        )
    children = {name: _mirror(child, conditions) for name, child in module.named_children()}
    views = {name: t if t is None else t.detach().numpy() for name, t in parameters.items()}
    settings = {name: value for name, value in vars(module).items() if type(value) is int}
    forward = _FORWARDS.get(type(module).forward, type(module).forward)
    return _Namespace(
        **settings, **views, **children, children=list(children.values()), forward=forward
    )
