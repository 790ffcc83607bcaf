"""Self-attention within each text of a pack, as an attention function for transformers."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from tensorcode.networks.batches import Batch
from tensorcode.networks.speedups.attention import written_out_attention
from tensorcode.networks.speedups.head_groups import HeadGroups

NAME = "tensorcode_packed"


class Layout:
    """What every layer needs to know about one pack, worked out once."""

    def __init__(self, packed: Batch) -> None:
        self.packed = packed
        self._groups: HeadGroups | None = None

    @cached_property
    def bounds(self) -> Tensor:
        bounds: Tensor = self.packed["bounds"].int()
        return bounds

    def groups(self, heads: int) -> HeadGroups:
        self._groups = self._groups or HeadGroups(self.packed, heads)
        return self._groups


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
    return attend(query, key, value, layout, scale, dropout).unsqueeze(0), None


def attend(
    query: Tensor, key: Tensor, value: Tensor, layout: Layout, scale: float, dropout: float
) -> Tensor:
    """On [T, heads, e]."""
    if query.is_cuda and query.shape[-1] % 8 == 0:
        return _fused(query, key, value, layout, scale, dropout)

    def within_texts(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None) -> Tensor:
        if dropout or q.requires_grad:
            return written_out_attention(q, k, v, bias, scale, dropout)
        bias = None if bias is None else bias[None].to(q.dtype)
        return scaled_dot_product_attention(q[None], k[None], v[None], bias, scale=scale)[0]

    if len(layout.packed["bounds"]) == 2:  # one text
        q, k, v = (part.transpose(0, 1) for part in (query, key, value))
        return within_texts(q, k, v, None).transpose(0, 1)
    groups = layout.groups(query.shape[1])
    mixed = map(within_texts, *map(groups.split, (query, key, value)), groups.biases)
    return groups.join(list(mixed)).view(query.shape)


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
