"""Texts laid end to end, so that no work is spent on padding.

A packed batch has `ids` [T], `owners` [T] (the text of each token), `bounds` [U + 1] (where
each text starts and ends), the constant `longest` and perhaps `segments` [T]. With static padding,
filler texts and then empty ones follow the real texts.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tensorcode.networks.batches import EXACT, Array, Batch, Padding, Ragged

Rectangle = tuple[Tensor, Tensor]  # the packed token at each place [B, L], and the mask


def pack(texts: Ragged, padding: Padding = EXACT, segments: Array | None = None) -> Batch:
    lengths, used = texts.lengths, len(texts.values)
    longest, total = padding.coarse(lengths.max()), padding.fine(used)
    bounds = texts.offsets
    if padding.static:
        # Attention kernels leave tokens outside every text unwritten, so fillers cover the tail.
        spare = padding.coarse(len(texts) + -(-(total - used) // longest) + 1) - len(texts)
        tail = np.minimum(used + longest * np.arange(1, spare + 1), total)
        bounds = np.concatenate([bounds, tail])
        lengths = bounds[1:] - bounds[:-1]

    def filled(values: Array) -> Tensor:
        result = np.empty(total, np.int64)
        result[:used], result[used:] = values, 0
        return torch.from_numpy(result)

    packed = {
        "ids": filled(texts.values),
        "owners": torch.from_numpy(np.repeat(np.arange(len(lengths)), lengths)),
        "bounds": torch.from_numpy(bounds.astype(np.int64)),
        "longest": longest,
    }
    return packed if segments is None else packed | {"segments": filled(segments)}


def runs_of_texts(packed: Batch, size: int) -> Iterator[Batch]:
    """Packs of whole texts and about `size` tokens, with `span` for their place in the whole."""
    bounds = packed["bounds"].tolist()
    first = 0
    for last in range(1, len(bounds)):
        start, end = bounds[first], bounds[last]
        if last == len(bounds) - 1 or start + size <= end < bounds[-1]:
            part = {name: packed[name][start:end] for name in ("ids", "segments") if name in packed}
            yield part | {
                "owners": packed["owners"][start:end] - first,
                "bounds": packed["bounds"][first : last + 1] - start,
                "longest": packed["longest"],
                "span": slice(start, end),
            }
            first = last


def positions(packed: Batch) -> Tensor:
    """Each token's place in its own text."""
    starts: Tensor = packed["bounds"][packed["owners"]]
    return torch.arange(len(starts), device=starts.device) - starts


def mean_by_text(states: Tensor, packed: Batch) -> Tensor:
    """[T, h] to float32 [U, h]; an empty text gives zeros."""
    lengths = packed["bounds"].diff()
    sums = states.new_zeros(len(lengths), states.shape[1], dtype=torch.float32)
    sums.index_add_(0, packed["owners"], states.float())
    means: Tensor = sums / lengths.clamp(min=1).unsqueeze(1)
    return means


def as_rectangle(starts: Tensor, lengths: Tensor, width: int) -> Rectangle:
    """For texts in a pack: the token at each place of a padded [texts, width], and its mask."""
    places = torch.arange(width, device=starts.device)
    mask = places < lengths.unsqueeze(1)
    return (starts.unsqueeze(1) + places) * mask, mask


def text_rectangle(packed: Batch, count: int) -> Rectangle:
    """The first `count` texts padded to one width. It needs no lengths on the host."""
    bounds = packed["bounds"][: count + 1]
    tokens, mask = as_rectangle(bounds[:-1], bounds.diff().clamp(min=1), packed["longest"])
    return tokens.clamp(max=len(packed["ids"]) - 1), mask


def one_rectangle(packed: Batch, count: int | None = None) -> tuple[Rectangle, Tensor]:
    """`text_rectangle`, by default of all texts, and where each packed token lies in it."""
    count = count or len(packed["bounds"]) - 1
    order = packed["owners"].clamp(max=count - 1) * packed["longest"] + positions(packed)
    return text_rectangle(packed, count), order


def length_groups(packed: Batch, slack: float = 0.75, multiple: int = 1) -> list[Rectangle]:
    """Rectangles of texts whose lengths are within `slack` of a width that `multiple` divides."""
    bounds = packed["bounds"].cpu()
    lengths, order = bounds.diff().sort(descending=True, stable=True)
    sizes, device = lengths.tolist(), packed["ids"].device
    groups, first = [], 0
    while first < len(sizes) and sizes[first]:
        width, last = -(-sizes[first] // multiple) * multiple, first + 1
        shortest = max(min(width * slack, width - max(8, multiple - 1)), 1)
        while last < len(sizes) and sizes[last] >= shortest:
            last += 1
        tokens, mask = as_rectangle(bounds[order[first:last]], lengths[first:last], width)
        groups.append((tokens.to(device), mask.to(device)))
        first = last
    return groups


def packed_order(groups: list[Rectangle]) -> Tensor:
    """Where each packed token lies once the groups are flattened and joined."""
    tokens = torch.cat([tokens.flatten() for tokens, _ in groups])
    real = torch.cat([mask.flatten() for _, mask in groups]).nonzero().squeeze(1)
    return torch.empty_like(real).index_copy_(0, tokens[real], real)


def padded_inputs(packed: Batch, rectangle: Rectangle, config: Any) -> Batch:
    """The arguments of a transformers model that has to be given padded texts."""
    (tokens, mask), pad_id = rectangle, getattr(config, "pad_token_id", None) or 0
    inputs = {"input_ids": packed["ids"][tokens].masked_fill(~mask, pad_id)}
    if "segments" in packed:
        inputs["token_type_ids"] = packed["segments"][tokens]
    return inputs | {"attention_mask": mask.long()}
