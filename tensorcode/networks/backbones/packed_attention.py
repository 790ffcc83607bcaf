"""Self-attention within each text of a pack, as an attention function for transformers."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from tensorcode.networks.batches import Batch
from tensorcode.networks.packing import one_rectangle
from tensorcode.networks.speedups.attention import written_out_attention
from tensorcode.networks.speedups.head_groups import HeadGroups
from tensorcode.networks.speedups.private_torch import variable_length_attention

_NAME = "tensorcode_packed"
_lock = threading.Lock()
_callers: dict[nn.Module, list[str]] = {}  # each holds the model's own kind of attention


@contextmanager
def attending_within_texts(model: Any) -> Iterator[None]:
    """The last concurrent caller gives the model its own attention back."""
    from transformers import AttentionInterface

    AttentionInterface.register(_NAME, packed_attention)
    with _lock:
        callers = _callers.setdefault(model, [])
        callers.append(callers[0] if callers else model.config._attn_implementation)
        model.config._attn_implementation = _NAME
    try:
        yield
    finally:
        with _lock:
            own = callers.pop()
            if not callers:
                model.config._attn_implementation = own
                del _callers[model]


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
    if query.is_cuda:
        parts, packed = (query, key, value), layout.packed
        fused = variable_length_attention(parts, layout.bounds, packed["longest"], scale, dropout)
        return attend_padded(parts, packed, scale, dropout) if fused is None else fused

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


def attend_padded(parts: Sequence[Tensor], packed: Batch, scale: float, dropout: float) -> Tensor:
    """On one rectangle, with PyTorch's public attention. It can be captured in a CUDA graph."""
    (tokens, mask), order = one_rectangle(packed)
    query, key, value = (part[tokens].transpose(1, 2) for part in parts)
    mixed = scaled_dot_product_attention(
        query, key, value, mask[:, None, None], dropout, scale=scale
    )
    return mixed.transpose(1, 2).flatten(0, 1).index_select(0, order)
