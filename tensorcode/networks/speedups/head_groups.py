"""A pack's tokens regrouped for attention: by head, in padded groups of texts of like length."""

from typing import Any

import torch
from torch import Tensor

from tensorcode.networks.batches import Batch
from tensorcode.networks.packing import length_groups

_LANES = 16  # softmax takes twice as long on rows that do not fill its vectors


class HeadGroups:
    """Each way is one look-up of rows, and so is its gradient."""

    def __init__(self, packed: Batch, heads: int) -> None:
        groups = length_groups(packed, multiple=_LANES)
        each = torch.arange(heads, device=packed["ids"].device).unsqueeze(1)
        self._sources = torch.cat([(t.unsqueeze(1) * heads + each).flatten() for t, _ in groups])
        masks = [mask.repeat_interleave(heads, 0) for _, mask in groups]
        self._shapes = [mask.shape for mask in masks]
        real = torch.cat([mask.flatten() for mask in masks])
        self._padding, kept = (~real).nonzero().squeeze(1), real.nonzero().squeeze(1)
        self._places = torch.empty_like(kept).index_copy_(0, self._sources[kept], kept)
        #: What hides each group's padding from its scores, if it has any.
        self.biases = [
            None if mask.all() else torch.where(mask, 0.0, -torch.inf).unsqueeze(1)
            for mask in masks
        ]

    def split(self, rows: Tensor) -> list[Tensor]:
        """[T, heads, e] to groups [texts × heads, L, e]. Their padding must stay unread."""
        moved = _Moved.apply(rows.flatten(0, 1), self._sources, self._places, None)
        parts = moved.split([shape.numel() for shape in self._shapes])
        return [part.unflatten(0, shape) for part, shape in zip(parts, self._shapes, strict=True)]

    def join(self, groups: list[Tensor]) -> Tensor:
        """Back to [T × heads, e]."""
        rows = torch.cat([group.flatten(0, 1) for group in groups])
        joined: Tensor = _Moved.apply(rows, self._places, self._sources, self._padding)
        return joined


class _Moved(torch.autograd.Function):
    """`rows[order]`, where `back` undoes the order and the `unused` rows have no gradient."""

    @staticmethod
    def forward(
        ctx: Any, rows: Tensor, order: Tensor, back: Tensor, unused: Tensor | None
    ) -> Tensor:
        ctx.back, ctx.unused = back, unused
        return rows.index_select(0, order)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        rows = gradient.index_select(0, ctx.back)
        return rows if ctx.unused is None else rows.index_fill_(0, ctx.unused, 0), None, None, None
