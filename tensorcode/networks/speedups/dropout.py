"""Dropout with ready-made masks on a CPU, where drawing them takes a quarter of a step."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn

from tensorcode.networks import speedups

# A mask is this long at most, and starts at one of as many places.
_WINDOW = 2**22


def dropout(values: Tensor, rate: float, training: bool = True) -> Tensor:
    """Like `F.dropout`. On a CPU a mask is a window, at a random place, on one long draw."""
    if not training or rate == 0:
        return values
    if not values.is_cpu or rate > 0.99 or not values.numel() or not speedups.enabled():
        return nn.functional.dropout(values, rate)
    factors, size = _factors(rate, values.dtype), values.numel()
    # Drawing from PyTorch keeps `manual_seed` and gradient checkpointing in charge of the masks.
    starts = torch.randint(_WINDOW, (-(-size // _WINDOW),)).tolist()
    windows = [
        factors[start : start + min(size - done, _WINDOW)]
        for start, done in zip(starts, range(0, size, _WINDOW), strict=True)
    ]
    return values * (torch.cat(windows) if size > _WINDOW else windows[0]).view(values.shape)


@lru_cache(maxsize=8)
@torch.inference_mode(False)
def _factors(rate: float, dtype: torch.dtype) -> Tensor:
    kept = np.random.default_rng(0).random(2 * _WINDOW, np.float32) >= rate
    return torch.from_numpy(kept).to(dtype).div_(1 - rate)


class CheapDropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        return dropout(input, self.p, self.training)


def cheapen_dropout(model: nn.Module) -> None:
    for module in model.modules():
        if type(module) is nn.Dropout:
            module.__class__ = CheapDropout
