"""A transformers sequence classifier on packed batches."""

from typing import Any

from torch import Tensor

from tensorcode.networks.backbones.registry import BACKBONES, backbone_of
from tensorcode.networks.batches import Batch
from tensorcode.networks.packing import padded_inputs, text_rectangle

_HEADS = {kind: backbone.head for kind, backbone in BACKBONES.items() if backbone.head}
KNOWN_HEADS = tuple(_HEADS)


def runs_packed(model: Any) -> bool:
    """Whether `class_logits` avoids padding and can be recorded as a CUDA graph."""
    return backbone_of(model).first_states is not None


def class_logits(model: Any, packed: Batch, count: int | None = None) -> Tensor:
    """Logits [count, classes] of the first `count` texts: all of them, unless fillers follow."""
    count = count or len(packed["bounds"]) - 1
    if first_states := backbone_of(model).first_states:
        return head_logits(model, first_states(model.base_model, packed, count))
    inputs = padded_inputs(packed, text_rectangle(packed, count), model.config)
    logits: Tensor = model(**inputs, return_dict=True).logits
    return logits


def head_logits(model: Any, first: Tensor) -> Tensor:
    """Logits [B, classes] from the states [B, h] of each text's first token."""
    return _HEADS[model.config.model_type](model, first.unsqueeze(1))
