"""A pretrained text encoder that takes packed batches."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from tensorcode.errors import InputError
from tensorcode.networks.backbones import deberta, packed_attention
from tensorcode.networks.backbones.foundation import first_position
from tensorcode.networks.batches import Batch
from tensorcode.networks.flat_bert import FlatBert
from tensorcode.networks.layers import Freezable
from tensorcode.networks.packing import (
    Rectangle,
    length_groups,
    packed_order,
    padded_inputs,
    positions,
    runs_of_texts,
    text_rectangle,
)

# Attention is the only place where the tokens of these models meet, and it can be replaced.
_PACKABLE = {"bert", "roberta", "xlm-roberta", "electra", "distilbert"}
# Without gradients, a CPU is fastest on so many tokens, whose activations stay in its caches.
CPU_PASS = 1_024


class TextEncoder(Freezable):
    """Owns a transformers encoder."""

    def __init__(self, model: Any, *, frozen: bool) -> None:
        super().__init__()
        if model.config.is_encoder_decoder or not hasattr(model.config, "hidden_size"):
            raise InputError(
                f"the foundation is a {model.config.model_type} model, not a text encoder "
                "such as BERT, RoBERTa, Electra or DistilBERT"
            )
        self.model = model
        self.width: int = model.config.hidden_size
        self.freeze(frozen)

    def forward(self, packed: Batch) -> Tensor:
        return token_states(self.model, packed)


def token_states(model: Any, packed: Batch) -> Tensor:
    """The last hidden state [T, h] of each packed token under a base model."""
    encode = partial(_states, model)
    if FlatBert.suits(model):
        encode = partial(flat_states, FlatBert(model), model)
    ids = packed["ids"]
    if torch.is_grad_enabled() or model.training or ids.is_cuda or len(ids) < 2 * CPU_PASS:
        return encode(packed)
    return torch.cat([encode(part) for part in runs_of_texts(packed, CPU_PASS)])


def _states(model: Any, packed: Batch) -> Tensor:
    config = model.config
    if config.model_type in _PACKABLE and not getattr(config, "is_decoder", False):
        return _without_padding(model, packed)
    if deberta.is_packable(config):
        return deberta.token_states(model, packed)
    if packed["ids"].is_cuda:
        # One rectangle needs no lengths on the host, so the step can be captured.
        states = _with_padding(model, packed, text_rectangle(packed, len(packed["bounds"]) - 1))
        return states.index_select(0, packed["owners"] * packed["longest"] + positions(packed))
    groups = length_groups(packed)
    states = torch.cat([_with_padding(model, packed, group) for group in groups])
    return states.index_select(0, packed_order(groups))


def _without_padding(model: Any, packed: Batch) -> Tensor:
    if model.config._attn_implementation != packed_attention.NAME:
        model.config._attn_implementation = packed_attention.NAME
    _register_attention()
    layout = packed_attention.Layout(packed)
    output = model(**embedding_inputs(model, packed), layout=layout, return_dict=True)
    states: Tensor = output.last_hidden_state.squeeze(0)
    return states


def embedding_inputs(model: Any, packed: Batch) -> dict[str, Tensor]:
    """The whole pack as one row, in which each text counts its positions anew."""
    ids = packed["ids"].unsqueeze(0)
    inputs = {"input_ids": ids, "position_ids": _position_ids(model, packed).unsqueeze(0)}
    if hasattr(model.embeddings, "token_type_embeddings"):
        inputs["token_type_ids"] = packed.get("segments", torch.zeros_like(ids)).view_as(ids)
    return inputs


def flat_states(flat: FlatBert, model: Any, packed: Batch) -> Tensor:
    return flat.states(embedding_inputs(model, packed), packed_attention.Layout(packed))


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


def _register_attention() -> None:
    from transformers import AttentionInterface

    AttentionInterface.register(packed_attention.NAME, packed_attention.packed_attention)


def _with_padding(model: Any, packed: Batch, rectangle: Rectangle) -> Tensor:
    output = model(**padded_inputs(packed, rectangle, model.config), return_dict=True)
    states: Tensor = output.last_hidden_state.flatten(0, 1)
    return states
