"""Linear layers that multiply through oneDNN when no gradient is wanted.

PyTorch sends float32 products to MKL, which leaves AVX-512 unused on AMD processors and takes
over twice as long there.
"""

import torch
from torch import Tensor, nn

from tensorcode.networks import speedups
from tensorcode.networks.speedups import private_torch

_HAS_ONEDNN = (
    torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
)
# Below this many weights and multiplications, the call costs more than it saves.
_FEWEST_WEIGHTS, _FEWEST_MULTIPLICATIONS = 2**16, 2**22


def quick_linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    suits = (
        _HAS_ONEDNN
        and not torch.is_grad_enabled()
        and speedups.enabled()
        and weight.is_cpu
        and weight.dtype == torch.float32
        and not torch.is_autocast_enabled("cpu")
    )
    if suits and (
        weight.numel() >= _FEWEST_WEIGHTS or rows.numel() * len(weight) >= _FEWEST_MULTIPLICATIONS
    ):
        return private_torch.onednn_linear(rows, weight, bias)
    return nn.functional.linear(rows, weight, bias)


class QuickLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return quick_linear(input, self.weight, self.bias)


def use_quick_linears(model: nn.Module) -> None:
    for module in model.modules():
        if _HAS_ONEDNN and type(module) is nn.Linear and module.weight.numel() >= _FEWEST_WEIGHTS:
            module.__class__ = QuickLinear


def is_bare_linear(layer: nn.Module) -> bool:
    """Whether a shortcut may use its weight without calling it: no adapter, pruning or hook."""
    return speedups.enabled() and type(layer) is QuickLinear and not private_torch.has_hooks(layer)
