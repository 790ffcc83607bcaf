"""Linear layers that multiply through oneDNN when no gradient is wanted.

PyTorch sends float32 products to MKL, which leaves AVX-512 unused on AMD processors and takes
over twice as long there.
"""

import torch
from torch import Tensor, nn

_HAS_ONEDNN = (
    torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
)
# Below this many weights and multiplications, the call costs more than it saves.
_FEWEST_WEIGHTS, _FEWEST_MULTIPLICATIONS = 2**16, 2**22


def suits_onednn(weight: Tensor) -> bool:
    return (
        _HAS_ONEDNN
        and not torch.is_grad_enabled()
        and weight.is_cpu
        and weight.dtype == torch.float32
        and not torch.is_autocast_enabled("cpu")
    )


def product(rows: Tensor, weight: Tensor, bias: Tensor | None, then: str = "none") -> Tensor:
    """Through oneDNN. `then` may name an activation, such as "gelu"."""
    result: Tensor = torch.ops.mkldnn._linear_pointwise.default(
        rows, weight, bias, then, [], "none"
    )
    return result


def quick_linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if suits_onednn(weight) and (
        weight.numel() >= _FEWEST_WEIGHTS or rows.numel() * len(weight) >= _FEWEST_MULTIPLICATIONS
    ):
        return product(rows, weight.contiguous(), bias)
    return nn.functional.linear(rows, weight, bias)


class QuickLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return quick_linear(input, self.weight, self.bias)


def quicken_products(model: nn.Module) -> None:
    for module in model.modules():
        if _HAS_ONEDNN and type(module) is nn.Linear and module.weight.numel() >= _FEWEST_WEIGHTS:
            module.__class__ = QuickLinear
