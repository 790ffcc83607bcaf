"""Dropout with cheaper masks on a CPU, where PyTorch draws one random number per entry."""

import numpy as np
import torch
from torch import Tensor, nn

_LEVELS = 2**16


def dropout(values: Tensor, rate: float, training: bool = True) -> Tensor:
    """Like `F.dropout`. On a CPU one 64-bit draw decides four entries, to within 2⁻¹⁷ of `rate`."""
    if not training or rate == 0:
        return values
    if not values.is_cpu or rate > 0.99:
        return nn.functional.dropout(values, rate)
    # Seeding from PyTorch keeps `manual_seed` and gradient checkpointing in charge of the masks.
    generator = np.random.SFC64(int(torch.randint(2**62, ())))
    draws = generator.random_raw(-(-values.numel() // 4)).view(np.uint16)[: values.numel()]
    dropped = round(rate * _LEVELS)
    kept = torch.from_numpy((draws >= dropped).view(np.uint8)).view(values.shape)
    return values * kept.to(values.dtype).mul_(_LEVELS / (_LEVELS - dropped))


class CheapDropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        return dropout(input, self.p, self.training)


def cheapen_dropout(model: nn.Module) -> None:
    for module in model.modules():
        if type(module) is nn.Dropout:
            module.__class__ = CheapDropout
