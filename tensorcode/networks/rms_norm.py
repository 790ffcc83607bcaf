"""RMS normalisation with a short backward pass on a CPU, where PyTorch has no kernel for it."""

from typing import Any

import torch
from torch import Tensor


def rms_norm(states: Tensor, weight: Tensor, epsilon: float) -> Tensor:
    if states.is_cpu and states.requires_grad and states.dtype == weight.dtype == torch.float32:
        normed: Tensor = _RmsNorm.apply(states.contiguous(), weight, epsilon)
        return normed
    return torch.rms_norm(states, states.shape[-1:], weight, epsilon)


class _RmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, states: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        length = torch.linalg.vector_norm(states, dim=-1, keepdim=True)
        factor: Tensor = (length.square() / len(weight) + epsilon).rsqrt()
        ctx.save_for_backward(states, weight, factor)
        return (states * factor).mul_(weight)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, None]:
        states, weight, factor = ctx.saved_tensors
        wanted, zero = [True, ctx.needs_input_grad[1], False], torch.zeros_like(factor)
        # It is a layer norm with a mean of zero, less the gradient that goes through that mean.
        of_states, of_weight, _ = torch.ops.aten.native_layer_norm_backward(
            gradient, states, weight.shape, zero, factor, weight, None, wanted
        )
        with torch.autocast("cpu", enabled=False):
            of_states += (gradient @ weight).unsqueeze(-1) * factor / len(weight)
        return of_states, of_weight, None
