"""Changes to training images that leave what they show as it is."""

import torch
from torch import Tensor


def shifted(images: Tensor, reach: int) -> Tensor:
    """Each image moved by up to `reach` pixels along each axis, with its edge repeated."""
    count, channels, height, width = images.shape
    moves = torch.randint(-reach, reach + 1, (2, count, 1), device=images.device)
    rows, columns = (
        (torch.arange(side, device=images.device) + move).clamp(0, side - 1)
        for side, move in zip((height, width), moves, strict=True)
    )
    places = (rows.unsqueeze(2) * width + columns.unsqueeze(1)).view(count, 1, -1)
    return images.flatten(2).gather(2, places.expand(-1, channels, -1)).view(images.shape)
