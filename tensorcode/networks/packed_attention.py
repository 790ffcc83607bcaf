"""Self-attention within each text of a pack, as an attention function for transformers."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from tensorcode.networks.batches import Batch
from tensorcode.networks.dropout import dropout as cheap_dropout
from tensorcode.networks.packing import length_groups, packed_order

NAME = "tensorcode_packed"


class Layout:
    """What every layer needs to know about one pack, worked out once."""

    def __init__(self, packed: Batch) -> None:
        self.packed = packed

    @cached_property
    def bounds(self) -> Tensor:
        bounds: Tensor = self.packed["bounds"].int()
        return bounds

    @cached_property
    def groups(self) -> list[tuple[Tensor, Tensor]]:
        return length_groups(self.packed)

    @cached_property
    def grouped_order(self) -> Tensor:
        return torch.cat([tokens.flatten() for tokens, _ in self.groups])

    @cached_property
    def packed_order(self) -> Tensor:
        return packed_order(self.groups)


def packed_attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    layout: Layout,
    scaling: float | None = None,
    dropout: float = 0.0,
    **_: Any,
) -> tuple[Tensor, None]:
    """[1, heads, T, e] three times to [1, T, heads, e]."""
    query, key, value = (part.squeeze(0).transpose(0, 1) for part in (query, key, value))
    scale = scaling or query.shape[-1] ** -0.5
    attend = _fused if query.is_cuda and query.shape[-1] % 8 == 0 else _by_length_group
    return attend(query, key, value, layout, scale, dropout).unsqueeze(0), None


def _fused(
    query: Tensor, key: Tensor, value: Tensor, layout: Layout, scale: float, dropout: float
) -> Tensor:
    # The public `varlen_attn` has no dropout, so these are the kernels behind it and SDPA.
    sizes = (layout.bounds, layout.bounds, layout.packed["longest"], layout.packed["longest"])
    if query.dtype != torch.float32 and torch.cuda.get_device_capability(query.device)[0] >= 8:
        mixed: Tensor = torch.ops.aten._flash_attention_forward(
            query, key, value, *sizes, dropout, False, False, scale=scale
        )[0]
        return mixed
    batched: Tensor = torch.ops.aten._efficient_attention_forward(
        query[None], key[None], value[None], None, *sizes, dropout, 0, True, scale=scale
    )[0]
    return batched.squeeze(0)


def _by_length_group(
    query: Tensor, key: Tensor, value: Tensor, layout: Layout, scale: float, dropout: float
) -> Tensor:
    sizes = [tokens.numel() for tokens, _ in layout.groups]
    parts = (
        part.index_select(0, layout.grouped_order).split(sizes) for part in (query, key, value)
    )
    mixed = []
    for (_, mask), *group in zip(layout.groups, *parts, strict=True):
        q, k, v = (part.unflatten(0, mask.shape).transpose(1, 2) for part in group)
        visible = mask[:, None, None, :]
        if dropout or q.requires_grad:  # on a CPU the fused kernel has a slow backward pass
            hidden = torch.where(visible, 0.0, -torch.inf).to(q.dtype)
            weights = ((q * scale) @ k.transpose(2, 3)).add_(hidden).softmax(-1)
            result = cheap_dropout(weights, dropout) @ v
        else:
            result = nn.functional.scaled_dot_product_attention(q, k, v, visible, scale=scale)
        mixed.append(result.transpose(1, 2).flatten(0, 1))
    return torch.cat(mixed).index_select(0, layout.packed_order)
