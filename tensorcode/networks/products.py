"""Linear layers that multiply through oneDNN when no gradient is wanted.

PyTorch sends float32 products to MKL, which leaves AVX-512 unused on AMD processors and takes
over twice as long there.
"""

import torch
from torch import Tensor, nn

# Below this many weights, the call costs more than it saves.
_SMALLEST = 2**16


def product(rows: Tensor, weight: Tensor, bias: Tensor | None, then: str = "none") -> Tensor:
    """`then` may name an activation, such as "gelu"."""
    result: Tensor = torch.ops.mkldnn._linear_pointwise.default(
        rows, weight, bias, then, [], "none"
    )
    return result


class QuickLinear(nn.Linear):
    @property
    def is_quick(self) -> bool:
        weight = self.weight
        return weight.is_cpu and weight.dtype == torch.float32

    def forward(self, input: Tensor) -> Tensor:
        if torch.is_grad_enabled() or torch.is_autocast_enabled("cpu") or not self.is_quick:
            return nn.functional.linear(input, self.weight, self.bias)
        return product(input, self.weight, self.bias)


def quicken_products(model: nn.Module) -> None:
    if torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512":
        for module in model.modules():
            if type(module) is nn.Linear and module.weight.numel() >= _SMALLEST:
                module.__class__ = QuickLinear
