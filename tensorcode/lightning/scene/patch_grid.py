"""How a new patch model cuts its images.

A patch's place reaches the model only through attention, which can single out the four corners
and little else. So 2 × 2 patches suit centred subjects, whose layout tells the class, and 4 × 4
suit subjects that move about.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from tensorcode.networks.scene.ranker import patches

_SIDE = 32
_FEATURES = 512
_CLEAR_LEAD = 0.02


def fine_grid(size: tuple[int, int], fixed: bool, patch: int | None) -> tuple[tuple[int, int], int]:
    """An image size of the same shape and, unless one is given, the size of about 16 patches."""
    side = (size[0] * size[1]) ** 0.5
    scale = 1.0 if fixed else min(1.0, max(_SIDE, 2 * (patch or 0)) / side)
    fine = patch or max(min(round(side * scale / 4), min(size) // 2), 1)
    step = patch or 2 * fine
    height, width = (max(round(length * scale / step), 1) * step for length in size)
    return size if fixed else (height, width), fine


def prefers_coarse_patches(pixels: Tensor, answers: Sequence[str], fine: int) -> bool:
    """Whether large patches in their places predict the answers better than a bag of small ones."""
    if min(pixels.shape[2:]) < 2 * fine:
        return False
    classes = torch.from_numpy(np.unique(answers, return_inverse=True)[1])
    standard = (pixels - pixels.mean()) / pixels.std().clamp(min=1e-3)
    small, large = patches(standard, fine), patches(standard, 2 * fine)
    bag = _random_features(small, _FEATURES).mean(1)
    placed = _random_features(large, max(_FEATURES // large.shape[1], 1)).flatten(1)
    return _ridge_accuracy(placed, classes) > _ridge_accuracy(bag, classes) + _CLEAR_LEAD


def _random_features(rows: Tensor, count: int) -> Tensor:
    weights = torch.randn(rows.shape[2], count, generator=torch.Generator().manual_seed(0))
    return (rows @ weights).relu()


def _ridge_accuracy(features: Tensor, classes: Tensor) -> float:
    """Leave-one-out, in closed form."""
    x, y = features.double(), torch.nn.functional.one_hot(classes).double()
    x, y = (x - x.mean(0)) / x.std().clamp(min=1e-9), y - y.mean(0)
    inverse = torch.linalg.inv(x @ x.T / x.shape[1] + 0.1 * torch.eye(len(x)))
    left_out = y - inverse @ y / inverse.diagonal().unsqueeze(1)
    return float((left_out.argmax(1) == classes).double().mean())
