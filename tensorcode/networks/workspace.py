"""The workspace: a few learned slots that read a set of rows and relate to each other."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tensorcode import checks
from tensorcode.limits import MAX_DIMENSIONS, MAX_SLOTS, MAX_STEPS
from tensorcode.networks.layers import Perceptron, Wrapped, linear, masked_mean
from tensorcode.networks.twin import Twin, softmax, suits_twin

ABLATIONS = ("zero", "bypass")


def checked_ablation(ablation: object) -> str | None:
    checked: str | None = checks.choice(ablation, "workspace_ablation", (None, *ABLATIONS))
    return checked


class Reading(NamedTuple):
    slots: Tensor  # [B, K, d]
    attention: Tensor  # [B, K, N]
    relations: Tensor  # [B, K, K]


class Workspace(nn.Module):
    def __init__(self, dimensions: int, slots: int, steps: int) -> None:
        super().__init__()
        d = checks.integer(dimensions, "dimensions", maximum=MAX_DIMENSIONS)
        slots = checks.integer(slots, "slots", maximum=MAX_SLOTS)
        self.steps = checks.integer(steps, "steps", maximum=MAX_STEPS)
        self.queries = nn.Parameter(torch.randn(slots, d) * d**-0.5)
        self.key = linear(d, d, bias=False)
        self.value = linear(d, d, bias=False)
        self.query = linear(d, d, bias=False)
        self.refine = nn.GRUCell(d, d)
        self.relation_query = linear(d, d, bias=False)
        self.relation_key = linear(d, d, bias=False)
        self.relation_value = linear(d, d, bias=False)
        self.update = Wrapped(Perceptron(d, 2 * d, d))
        self._twin = Twin()

    def forward(self, rows: Tensor, mask: Tensor) -> Reading:
        """Read finite rows [B, N, d]; each example needs one true in its mask [B, N]."""
        if self.is_tiny(rows):
            return Reading(*map(torch.from_numpy, self._twin.run(read_one, self, rows, mask)))
        slots = self.queries.expand(len(rows), -1, -1)
        return _read(self, slots, rows, torch.where(mask, 0.0, -torch.inf).to(rows.dtype))

    def is_tiny(self, rows: Tensor, candidates: int = 0) -> bool:
        """Whether reading these rows, and scoring so many candidates, is faster on arrays."""
        queries = self.queries
        count, d = queries.shape
        return suits_twin(
            rows, queries, d * max(count * 3 * d, count * rows.shape[1], candidates * d)
        )

    @torch.no_grad()
    def start_as_mean(self) -> None:
        """Set weights so that every slot comes out close to tanh(mean of the rows)."""
        d = self.queries.shape[1]
        self.key.module.weight.mul_(0.1)
        nn.init.eye_(self.value.module.weight)
        for tensor in (*self.refine.parameters(), *self.update.module.layers[1].parameters()):
            tensor.zero_()
        self.refine.weight_ih[2 * d :] = torch.eye(d)
        # An update gate that is almost shut, yet still has a gradient.
        self.refine.bias_ih[d : 2 * d] = -4.0


def read_one(twin: Any, rows: Any, mask: Any) -> Reading:
    return _read(twin, twin.queries[None], rows, np.log(mask, dtype=np.float32))


def _read(workspace: Any, slots: Any, rows: Any, hidden: Any) -> Reading:
    """The arithmetic, on tensors or on arrays. `hidden` [B, N] is −∞ for padding, else 0."""
    w, (_, count, d) = workspace, slots.shape
    columns, hidden, scale = rows.mT, hidden[:, None], d**-0.5
    for _ in range(w.steps):
        # `key` and `value` are linear, so they act on the K slots and not on the N rows.
        probes = w.query(slots) @ w.key.module.weight * scale
        attention = softmax(probes @ columns + hidden)
        read = w.value(attention @ rows)
        slots = w.refine(read.reshape(-1, d), slots.reshape(-1, d)).reshape(-1, count, d)
        relations = softmax(w.relation_query(slots) @ w.relation_key(slots).mT * scale)
        slots = slots + w.update(relations @ w.relation_value(slots))
    return Reading(slots, attention, relations)


def summarise(slots: Tensor, rows: Tensor, mask: Tensor, ablation: str | None) -> Tensor:
    """The vector [B, d] that rankers score against, or what an ablation puts in its place."""
    if ablation == "bypass":
        return masked_mean(rows, mask)
    return torch.zeros_like(slots[:, 0]) if ablation == "zero" else slots.mean(1)
