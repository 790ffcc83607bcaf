"""How each `model_type` is run. A type that is not listed runs through its own `forward`."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor

from tensorcode.networks import speedups
from tensorcode.networks.backbones import bert, deberta, padded, t5
from tensorcode.networks.batches import Batch


class Backbone(NamedTuple):
    #: Whether the entry holds for a model, which its configuration may rule out.
    suits: Callable[[Any], bool] = bool
    #: The last hidden state [T, h] of each packed token.
    token_states: Callable[[Any, Batch], Tensor] = padded.token_states
    #: That of the first token of the first so many texts, for a classifier.
    first_states: Callable[[Any, Batch, int], Tensor] | None = None
    #: What a classifier of this type does with such states [B, 1, h].
    head: Callable[[Any, Tensor], Tensor] | None = None
    #: Whether `t5.py` computes this encoder-decoder.
    runs_as_t5: bool = False


PLAIN = Backbone()
_BERT = Backbone(bert.is_packable, bert.token_states, bert.first_states)
_ROBERTA = _BERT._replace(head=lambda model, first: model.classifier(first))
_T5 = Backbone(t5.is_float32, runs_as_t5=True)

BACKBONES = {
    "bert": _BERT._replace(
        head=lambda model, first: model.classifier(model.dropout(model.bert.pooler(first)))
    ),
    "deberta-v2": Backbone(
        deberta.is_packable,
        deberta.token_states,
        deberta.first_states,
        lambda model, first: model.classifier(model.dropout(model.pooler(first))),
    ),
    "distilbert": _BERT._replace(
        head=lambda model, first: model.classifier(
            model.dropout(model.pre_classifier(first[:, 0]).relu())
        )
    ),
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA,
    "electra": _ROBERTA,
    "t5": _T5,
    "mt5": _T5,
}


def backbone_of(model: Any) -> Backbone:
    listed = BACKBONES.get(model.config.model_type, PLAIN)
    return listed if speedups.enabled() and listed.suits(model) else PLAIN
