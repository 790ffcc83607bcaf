"""From the states of a text's tokens to one vector, in the ways of sentence-transformers."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from tensorcode import checks
from tensorcode.limits import MAX_DIMENSIONS
from tensorcode.networks.batches import Batch
from tensorcode.networks.packing import mean_by_text, positions

ACTIVATIONS = ("Identity", "Tanh", "ReLU", "GELU", "Sigmoid", "SiLU")
_MOST_LAYERS = 8


def _lengths(packed: Batch) -> Tensor:
    lengths: Tensor = packed["bounds"].diff().unsqueeze(1)
    return lengths


def _at(states: Tensor, places: Tensor) -> Tensor:
    return states.index_select(0, places.clamp(0, len(states) - 1)).float()


def _largest(states: Tensor, packed: Batch) -> Tensor:
    empty = states.new_zeros(len(packed["bounds"]) - 1, states.shape[1])
    owners = packed["owners"].unsqueeze(1).expand_as(states)
    return empty.scatter_reduce(0, owners, states, "amax", include_self=False).float()


def _later_weighs_more(states: Tensor, packed: Batch) -> Tensor:
    weighted = states.float() * (positions(packed) + 1).unsqueeze(1)
    return mean_by_text(weighted, packed) * 2 / (_lengths(packed) + 1)


POOLINGS: dict[str, Callable[[Tensor, Batch], Tensor]] = {
    "cls": lambda states, packed: _at(states, packed["bounds"][:-1]),
    "max": _largest,
    "masked_mean": mean_by_text,
    "mean_sqrt_length": lambda states, packed: (
        mean_by_text(states, packed) * _lengths(packed).sqrt()
    ),
    "weighted_mean": _later_weighs_more,
    "last_token": lambda states, packed: _at(states, packed["bounds"][1:] - 1),
}


class Pooling(nn.Module):
    """The poolings side by side, and then the dense layers. Without those it has no weights."""

    def __init__(self, width: int, kinds: object, dense: object) -> None:
        super().__init__()
        listed = [kinds] if isinstance(kinds, str) else kinds
        self.kinds: Sequence[str] = [
            checks.choice(kind, "retrieval_encoder.pooling", POOLINGS)
            for kind in checks.items(listed, "retrieval_encoder.pooling", 1, len(POOLINGS))
        ]
        self.dimensions = width * len(self.kinds)
        self.dense = nn.ModuleList()
        for layer in checks.items(dense, "retrieval_encoder.dense", 0, _MOST_LAYERS):
            given = checks.fields(layer, "a dense layer", ("dimensions", "bias", "activation"), ())
            size = checks.integer(given["dimensions"], "its dimensions", maximum=MAX_DIMENSIONS)
            linear = nn.Linear(self.dimensions, size, checks.boolean(given["bias"], "its bias"))
            activation = checks.choice(given["activation"], "its activation", ACTIVATIONS)
            parts = {"linear": linear, "activation": getattr(nn, activation)()}
            self.dense.append(nn.ModuleDict(parts))
            self.dimensions = size

    def forward(self, states: Tensor, packed: Batch) -> Tensor:
        """[T, h] to float32 [U, dimensions]."""
        return self.joined([POOLINGS[kind](states, packed) for kind in self.kinds])

    def joined(self, pooled: list[Tensor]) -> Tensor:
        vectors = torch.cat(pooled, 1)
        for layer in self.dense:
            linear, activation = layer.children()
            vectors = activation(linear(vectors.to(next(linear.parameters()).dtype))).float()
        return vectors
