"""Linear layers that multiply through oneDNN when no gradient is wanted.

PyTorch sends float32 products to MKL, which leaves AVX-512 unused on AMD processors and takes
over twice as long there.
"""

import torch
from torch import Tensor, nn

# Below this many weights, the call costs more than it saves.
_SMALLEST = 2**16


class QuickLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        weight = self.weight
        if (
            torch.is_grad_enabled()
            or not weight.is_cpu
            or weight.dtype != torch.float32
            or torch.is_autocast_enabled("cpu")
        ):
            return nn.functional.linear(input, weight, self.bias)
        result: Tensor = torch.ops.mkldnn._linear_pointwise(
            input, weight, self.bias, "none", [], ""
        )
        return result


def quicken_products(model: nn.Module) -> None:
    if torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512":
        for module in model.modules():
            if type(module) is nn.Linear and module.weight.numel() >= _SMALLEST:
                module.__class__ = QuickLinear
