"""The workspace: a few learned slots that read a set of rows and relate to each other."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from tensorcode import checks
from tensorcode.limits import MAX_DIMENSIONS, MAX_SLOTS, MAX_STEPS
from tensorcode.networks.layers import Perceptron, Wrapped, linear, masked_mean
from tensorcode.networks.speedups.linear import is_bare_linear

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

    def forward(self, rows: Tensor, mask: Tensor) -> Reading:
        """Read finite rows [B, N, d]; each example needs one true in its mask [B, N]."""
        count, d = self.queries.shape
        slots, scale = self.queries.expand(rows.shape[0], -1, -1), d**-0.5
        hidden = torch.where(mask, 0.0, -torch.inf).to(rows.dtype).unsqueeze(1)
        # `key` and `value` are linear, so they can act on the K slots and not on the N rows.
        key = self.key.module
        keys = rows if is_bare_linear(key) else self.key(rows)
        for _ in range(self.steps):
            probes = self.query(slots) if keys is not rows else self.query(slots) @ key.weight
            attention = (probes * scale @ keys.mT + hidden).softmax(-1)
            read = self.value(attention @ rows)
            slots = self.refine(read.reshape(-1, d), slots.reshape(-1, d)).reshape(-1, count, d)
            relations = (self.relation_query(slots) @ self.relation_key(slots).mT * scale).softmax(
                -1
            )
            slots = slots + self.update(relations @ self.relation_value(slots))
        return Reading(slots, attention, relations)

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

    @torch.no_grad()
    def start_as_exact_mean(self) -> None:
        """As `start_as_mean`, to the precision of float32."""
        self.start_as_mean()
        self.key.module.weight.zero_()
        self.refine.bias_ih.mul_(5)


def summarise(slots: Tensor, rows: Tensor, mask: Tensor, ablation: str | None) -> Tensor:
    """The vector [B, d] that rankers score against, or what an ablation puts in its place."""
    if ablation == "bypass":
        return masked_mean(rows, mask)
    return torch.zeros_like(slots[:, 0]) if ablation == "zero" else slots.mean(1)
