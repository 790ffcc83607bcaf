"""Losses that pull queries towards their documents."""

import torch
from torch import Tensor

from tensorcode.networks.losses import log_probabilities, triplet_margin

TEMPERATURE = 0.05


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


def triplet_losses(
    queries: Tensor, documents: Tensor, positive: Tensor, negative: Tensor, margin: float
) -> Tensor:
    """[Q]: each query against its one positive and its nearest negative. Masks are [Q, D]."""
    scores = similarities(queries, documents).detach()
    nearest = torch.where(negative, scores, -torch.inf).argmax(1)
    right, wrong = (documents.index_select(0, at) for at in (positive.int().argmax(1), nearest))
    return triplet_margin(queries, right, wrong, margin) * negative.any(1)
