"""DeBERTa v2 and v3 on packed batches, with the layers and weights of the transformers model.

The model's own forward pads, projects all 512 relative positions in every layer however short
the texts, and copies constants from the host, which a CUDA graph cannot record.
"""

from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tensorcode.networks.batches import Batch
from tensorcode.networks.layers import rows_at
from tensorcode.networks.packing import (
    Rectangle,
    length_groups,
    one_rectangle,
    packed_order,
    positions,
    text_rectangle,
)


def is_packable(model: Any) -> bool:
    """The published checkpoints, except the two with a convolution."""
    config = model.config
    return bool(
        config.relative_attention
        and getattr(config, "share_att_key", False)
        and set(config.pos_att_type or ()) == {"c2p", "p2c"}
        and not getattr(config, "conv_kernel_size", 0)
    )


def token_states(model: Any, packed: Batch) -> Tensor:
    """The last hidden state [T, h] of each packed token."""
    distances = _Distances.within(model.encoder, packed["longest"])
    return _run(model, model.encoder.layer, packed, distances, len(packed["bounds"]) - 1)


def first_states(model: Any, packed: Batch, count: int) -> Tensor:
    """The last hidden state [count, h] of the first token of the first `count` texts."""
    *layers, last = model.encoder.layer
    distances = _Distances.within(model.encoder, packed["longest"])
    states = _run(model, layers, packed, distances, count)
    # Nothing reads the other tokens after this, so the last layer needs only their keys and values.
    tokens, mask = text_rectangle(packed, count)
    attention, firsts = last.attention.self, states.index_select(0, tokens[:, 0])
    key, value = (
        rows_at(part(states), tokens) for part in (attention.key_proj, attention.value_proj)
    )
    query = attention.query_proj(firsts).unsqueeze(1)
    mixed = _attend(attention, [query, key, value], mask, distances.projected(attention))
    return _finish(last, mixed, firsts)


class _Distances(NamedTuple):
    """The relative positions that texts up to some width can use."""

    rows: Tensor  # [R, h], or [R, 2h] once projected to a query and a key
    row_of: Tensor  # [L, L]: the row for a query and a key

    @classmethod
    def within(cls, encoder: Any, width: int) -> "_Distances":
        table, reach = encoder.get_rel_embedding(), encoder.max_relative_positions
        on_host, on_device = _row_by_distance(encoder.position_buckets, reach, table.device)
        first, last = (on_host[reach + side * min(width - 1, reach)] for side in (-1, 1))
        places = torch.arange(width, device=table.device)
        distance = (places.unsqueeze(1) - places).clamp(-reach, reach)
        return cls(table[first : last + 1], on_device[distance + reach] - first)

    def projected(self, attention: Any) -> "_Distances":
        rows = attention.pos_dropout(self.rows)
        return self._replace(
            rows=torch.cat([attention.query_proj(rows), attention.key_proj(rows)], 1)
        )


@cache
@torch.inference_mode(False)
def _row_by_distance(buckets: int, reach: int, device: torch.device) -> tuple[list[int], Tensor]:
    from transformers.models.deberta_v2.modeling_deberta_v2 import make_log_bucket_position

    distances, span = torch.arange(-reach, reach + 1), reach
    if buckets > 0:
        distances, span = make_log_bucket_position(distances, buckets, reach).long(), buckets
    rows = (distances + span).clamp(0, 2 * span - 1)
    return rows.tolist(), rows.to(device)


def _run(model: Any, layers: Any, packed: Batch, distances: _Distances, count: int) -> Tensor:
    ids, segments = packed["ids"].unsqueeze(0), packed.get("segments")
    states: Tensor = model.embeddings(ids, segments, positions(packed)).squeeze(0)
    rectangles, order = (_all_together if ids.is_cuda else _by_length)(packed, count)
    for layer in layers:
        attention = layer.attention.self
        parts = (
            attention.query_proj(states),
            attention.key_proj(states),
            attention.value_proj(states),
        )
        projected = distances.projected(attention)
        mixed = [
            _attend(attention, [rows_at(part, tokens) for part in parts], mask, projected)
            for tokens, mask in rectangles
        ]
        states = _finish(layer, torch.cat(mixed).index_select(0, order), states)
    return states


def _by_length(packed: Batch, count: int) -> tuple[list[Rectangle], Tensor]:
    """Rectangles to attend in, and where each packed token lies once they are joined."""
    groups = length_groups(packed)
    return groups, packed_order(groups)


def _all_together(packed: Batch, count: int) -> tuple[list[Rectangle], Tensor]:
    rectangle, order = one_rectangle(packed, count)
    return [rectangle], order


def _attend(attention: Any, parts: list[Tensor], mask: Tensor, distances: _Distances) -> Tensor:
    """Queries [B, Q, h] over keys and values [B, L, h], to [B × Q, h]."""
    heads = attention.num_attention_heads
    query, key, value = (
        part.unflatten(2, (heads, -1)).permute(2, 0, 1, 3).contiguous() for part in parts
    )
    position_query, position_key = distances.rows.unflatten(1, (2, heads, -1)).permute(1, 2, 3, 0)
    index = distances.row_of[: query.shape[2], : key.shape[2]]
    scores = (
        query @ key.mT
        + _against_positions(query, position_key, index)
        + _against_positions(key, position_query, index.T).mT
    )
    hidden = torch.where(mask, 0.0, -torch.inf).to(scores.dtype).unsqueeze(1)
    weights = torch.add(hidden, scores, alpha=(3 * key.shape[3]) ** -0.5).softmax(-1)
    mixed: Tensor = attention.dropout(weights) @ value
    return mixed.permute(1, 2, 0, 3).flatten(2).flatten(0, 1)


def _against_positions(content: Tensor, table: Tensor, index: Tensor) -> Tensor:
    """[heads, B, N, e] times the columns of [heads, e, R] that `index` [N, M] names."""
    products = (content.flatten(1, 2) @ table).view(*content.shape[:3], -1)
    return products.gather(3, index.expand(*content.shape[:2], -1, -1))


def _finish(layer: Any, mixed: Tensor, states: Tensor) -> Tensor:
    states = layer.attention.output(mixed, states)
    result: Tensor = layer.output(layer.intermediate(states), states)
    return result
