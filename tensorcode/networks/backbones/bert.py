"""BERT and its kin without padding. Their tokens meet only in attention, which can be replaced."""

from typing import Any

import torch
from torch import Tensor

from tensorcode.networks.backbones.foundation import first_position
from tensorcode.networks.backbones.packed_attention import Layout, attending_within_texts
from tensorcode.networks.batches import Batch
from tensorcode.networks.packing import positions


def is_packable(model: Any) -> bool:
    return not getattr(model.config, "is_decoder", False)


def token_states(model: Any, packed: Batch) -> Tensor:
    """The whole pack is one row, in which each text counts its positions anew."""
    ids = packed["ids"].unsqueeze(0)
    inputs = {"input_ids": ids, "position_ids": _position_ids(model, packed).unsqueeze(0)}
    if hasattr(model.embeddings, "token_type_embeddings"):
        inputs["token_type_ids"] = packed.get("segments", torch.zeros_like(ids)).view_as(ids)
    with attending_within_texts(model):
        output = model(**inputs, layout=Layout(packed), return_dict=True)
    states: Tensor = output.last_hidden_state.squeeze(0)
    return states


def first_states(model: Any, packed: Batch, count: int) -> Tensor:
    starts = packed["bounds"][:count].clamp(max=len(packed["ids"]) - 1)
    return token_states(model, packed).index_select(0, starts)


def _position_ids(model: Any, packed: Batch) -> Tensor:
    first = first_position(model)
    if not first:
        return positions(packed)
    # RoBERTa gives a literal pad token in the text no position of its own.
    counted = packed["ids"] != first - 1
    seen = counted.cumsum(0)
    before_text = (seen - counted.long())[packed["bounds"][packed["owners"]]]
    ids: Tensor = (seen - before_text) * counted + first - 1
    return ids
