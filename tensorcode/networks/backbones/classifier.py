"""A transformers sequence classifier on packed batches."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from tensorcode.networks.backbones import deberta
from tensorcode.networks.backbones.encoder import token_states
from tensorcode.networks.batches import Batch
from tensorcode.networks.packing import padded_inputs, text_rectangle

# What each kind of model does with the state [B, 1, h] of a text's first token.
_HEADS: dict[str, Callable[[Any, Tensor], Tensor]] = {
    "bert": lambda model, first: model.classifier(model.dropout(model.bert.pooler(first))),
    "deberta-v2": lambda model, first: model.classifier(model.dropout(model.pooler(first))),
    "distilbert": lambda model, first: model.classifier(
        model.dropout(model.pre_classifier(first[:, 0]).relu())
    ),
    **dict.fromkeys(
        ("roberta", "xlm-roberta", "electra"), lambda model, first: model.classifier(first)
    ),
}
KNOWN_HEADS = tuple(_HEADS)


def runs_packed(config: Any) -> bool:
    """Whether `class_logits` avoids padding and can be recorded as a CUDA graph."""
    if config.model_type == "deberta-v2":
        return deberta.is_packable(config)
    return config.model_type in _HEADS


def class_logits(model: Any, packed: Batch, count: int | None = None) -> Tensor:
    """Logits [count, classes] of the first `count` texts: all of them, unless fillers follow."""
    count = count or len(packed["bounds"]) - 1
    if not runs_packed(model.config):
        inputs = padded_inputs(packed, text_rectangle(packed, count), model.config)
        logits: Tensor = model(**inputs, return_dict=True).logits
        return logits
    if deberta.is_packable(model.config):
        first = deberta.first_states(model.base_model, packed, count)
    else:
        starts = packed["bounds"][:count].clamp(max=len(packed["ids"]) - 1)
        first = token_states(model.base_model, packed).index_select(0, starts)
    return head_logits(model, first)


def head_logits(model: Any, first: Tensor) -> Tensor:
    """Logits [B, classes] from the states [B, h] of each text's first token."""
    return _HEADS[model.config.model_type](model, first.unsqueeze(1))
