"""A pretrained text encoder that takes packed batches."""

from typing import Any

import torch
from torch import Tensor

from tensorcode.errors import InputError
from tensorcode.networks.backbones.registry import backbone_of
from tensorcode.networks.batches import Batch
from tensorcode.networks.layers import Freezable
from tensorcode.networks.packing import (
    runs_of_texts,
)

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
    encode, ids = backbone_of(model).token_states, packed["ids"]
    predicts_on_cpu = ids.is_cpu and not (torch.is_grad_enabled() or model.training)
    if predicts_on_cpu and len(ids) >= 2 * CPU_PASS:
        return torch.cat([encode(model, part) for part in runs_of_texts(packed, CPU_PASS)])
    return encode(model, packed)
