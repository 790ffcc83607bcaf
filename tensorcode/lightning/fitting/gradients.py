"""Gradients under a stock strategy, which equal those of one large batch."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from tensorcode.networks.batches import LossTerms
from tensorcode.networks.speedups.private_torch import multiply_all


class Window:
    """The pieces and batches of one optimiser step. Their gradient is a sum over `divisor`.

    A mean of means would misweight uneven pieces, ranks and accumulated batches. So the divisor
    follows the weight seen so far, and what has been added up is rescaled to it.
    """

    def __init__(self, parameters: Sequence[Tensor]) -> None:
        self.parameters = parameters
        self.terms = torch.zeros(2, device=parameters[0].device)  # loss and weight, of all ranks
        self.divisor: Tensor | None = None
        self._held: dict[Tensor, Tensor] = {}

    def divide_by(self, divisor: Tensor | None) -> None:
        """With None, the gradient is the plain sum again."""
        if divisor is not self.divisor:
            held = [local(p.grad) for p in self.parameters if p.grad is not None]
            old, new = (1.0 if part is None else part for part in (self.divisor, divisor))
            multiply_all(held, old / new)
            self.divisor = divisor

    def hold(self) -> None:
        """Lightning clears gradients after `training_step`, which may have run earlier pieces."""
        self._held = {p: p.grad for p in self.parameters if p.grad is not None}

    def restore(self) -> None:
        for parameter, gradient in self._held.items():
            parameter.grad = gradient
        self._held = {}

    def close(self) -> None:
        """A weight that no piece used still decays, as it does on several ranks."""
        for parameter in self.parameters:
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)


def stacked(terms: LossTerms) -> Tensor:
    return torch.stack([terms.total.detach().float(), terms.weight.detach().float()])


def is_sharded(tensor: Tensor) -> bool:
    return hasattr(tensor, "to_local")


def local(tensor: Any) -> Tensor:
    """This rank's part."""
    part: Tensor = tensor.to_local() if is_sharded(tensor) else tensor
    return part


def gradient_norm(gradients: Iterable[Tensor]) -> Tensor:
    whole: list[Tensor] = []
    parts: list[Tensor] = []
    for gradient in gradients:
        (parts if is_sharded(gradient) else whole).append(local(gradient))
    norm: Tensor = nn.utils.get_total_norm(whole)
    if not parts:
        return norm
    square = nn.utils.get_total_norm(parts).square()
    torch.distributed.all_reduce(square)
    return (square + norm.square()).sqrt()


class _Touch(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, loss: Tensor, *parameters: Tensor) -> Tensor:
        ctx.count = len(parameters)
        return loss.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return gradient, *[None] * ctx.count


def touching(loss: Tensor, parameters: Sequence[Tensor]) -> Tensor:
    """The same loss. DDP waits for every weight, and now hears from the unused ones too."""
    touched: Tensor = _Touch.apply(loss, *parameters)
    return touched


def fix_bucket_order(wrapper: DistributedDataParallel, parameters: Sequence[Tensor]) -> None:
    """DDP regroups its messages after its first backward pass, which changes how sums round.

    An empty first pass lets a resumed run add in the same order as an unbroken one.
    """

    def nothing() -> Tensor:
        loss = parameters[0].new_zeros(())
        for parameter in parameters:  # one by one, so that the last layers are sent first
            loss = touching(loss, [parameter])
        return loss

    if not (wrapper.static_graph or wrapper.find_unused_parameters):
        wrapper.module.forward = nothing
        try:
            wrapper().backward()
        finally:
            del wrapper.module.forward
