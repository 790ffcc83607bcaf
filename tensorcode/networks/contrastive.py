"""Unit vectors of texts, and losses that pull queries towards their documents."""

import torch
from torch import Tensor, nn

from tensorcode.networks.batches import Batch
from tensorcode.networks.encoder import TextEncoder
from tensorcode.networks.losses import log_probabilities
from tensorcode.networks.packing import mean_by_text

TEMPERATURE = 0.05


def unit_vectors(encoder: TextEncoder, packed: Batch) -> Tensor:
    """Float32 [U, h]: the normalised mean of each text's last hidden states."""
    return nn.functional.normalize(mean_by_text(encoder(packed), packed), dim=1)


def similarities(queries: Tensor, documents: Tensor) -> Tensor:
    # Divided by a small temperature, the rounding of bf16 cosines would be a large error.
    with torch.autocast(queries.device.type, enabled=False):
        return queries @ documents.T


def contrastive_losses(
    scores: Tensor,
    positive: Tensor,
    compared: Tensor | None = None,
    temperature: float = TEMPERATURE,
) -> Tensor:
    """[Q] from cosines [Q, D], a mask of the positives and one of the documents that compete."""
    log_p = log_probabilities(scores / temperature, compared)
    return -(log_p * positive).sum(1) / positive.sum(1).clamp(min=1)
