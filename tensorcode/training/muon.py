"""Muon for hidden matrices and AdamW for the rest, as one optimiser that a CUDA graph can replay.

Muon (Jordan et al., 2024) steps along the orthogonal matrix nearest to the momentum.
`torch.optim.Muon` takes one matrix at a time and reads its rate on the host.
"""

from collections import defaultdict
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.adamw import adamw

from tensorcode.networks.speedups import private_torch

Group = dict[str, Any]
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_ITERATIONS = 5
# The root mean square of a typical AdamW update, so that one rate serves both rules.
_UPDATE_SIZE = 0.2


def orthogonalised(matrices: Tensor) -> Tensor:
    """[N, rows, columns] with every singular value pushed close to 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    linear, cubic, quintic = _NEWTON_SCHULZ
    result: Tensor = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    for _ in range(_ITERATIONS):
        gram = result @ result.mT
        result = result.baddbmm(
            gram.baddbmm(gram, gram, beta=cubic, alpha=quintic), result, beta=linear
        )
    return result


class Muon(Optimizer):
    """Splits AdamW's `groups` so that `matrices` of one shape are updated in one batch."""

    def __init__(
        self,
        groups: list[Group],
        matrices: Collection[nn.Parameter],
        *,
        betas: tuple[float, float],
        dtype: torch.dtype = torch.float32,
    ) -> None:
        split, hidden = [], set(matrices)
        for group in groups:
            by_shape = defaultdict(list)
            for parameter in group["params"]:
                by_shape[parameter.shape if parameter in hidden else None].append(parameter)
            split += [
                group | {"params": members, "orthogonal": bool(shape), "fused": not shape}
                for shape, members in by_shape.items()
            ]
        super().__init__(split, {"betas": betas})
        self.dtype = dtype

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure and closure()
        with torch.no_grad():
            for group in self.param_groups:
                (self._muon if group["orthogonal"] else self._adamw)(group)
        return loss

    def _muon(self, group: Group) -> None:
        matrices, beta, rate = group["params"], group["betas"][0], group["lr"]
        gradients, state = torch.stack([p.grad for p in matrices]), self.state[matrices[0]]
        if not state:
            state["momentum"] = torch.zeros_like(gradients)
        ahead = gradients.lerp_(state["momentum"].lerp_(gradients, 1 - beta), beta)
        updates = gradients.copy_(orthogonalised(ahead.to(self.dtype)))
        updates *= rate * _UPDATE_SIZE * max(matrices[0].shape) ** 0.5
        private_torch.multiply_all(matrices, 1 - rate * group["weight_decay"])
        private_torch.subtract_all(matrices, updates.unbind())

    def _adamw(self, group: Group) -> None:
        parameters = group["params"]
        states = [self.state[parameter] for parameter in parameters]
        for parameter, state in zip(parameters, states, strict=True):
            if not state:
                state["step"] = torch.zeros((), device=parameter.device)
                state["mean"], state["square"] = map(torch.zeros_like, (parameter, parameter))
        adamw(
            parameters,
            [parameter.grad for parameter in parameters],
            [state["mean"] for state in states],
            [state["square"] for state in states],
            [],
            [state["step"] for state in states],
            fused=True,
            amsgrad=False,
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            lr=group["lr"],
            weight_decay=group["weight_decay"],
            eps=1e-8,
            maximize=False,
        )
