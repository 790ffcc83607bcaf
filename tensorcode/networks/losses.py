"""Losses as small pure functions. Each gives one float32 value an example; `weighted` adds up.

Scores are [B, C] with an optional mask of the real candidates. None of them reads a value on the
host, so all can be captured in a CUDA graph.
"""

import torch
from torch import Tensor, nn

from tensorcode.networks.batches import LossTerms


def weighted(losses: Tensor, weights: Tensor | None = None) -> LossTerms:
    if weights is None:
        return LossTerms(losses.sum(), losses.new_full((), losses.numel()))
    return LossTerms((losses * weights).sum(), weights.sum())


def log_probabilities(scores: Tensor, mask: Tensor | None = None) -> Tensor:
    """Log-softmax over the real candidates, with zeros in the padding."""
    if mask is None:
        return scores.float().log_softmax(-1)
    return torch.where(mask, torch.where(mask, scores.float(), -torch.inf).log_softmax(-1), 0.0)


def cross_entropy(
    scores: Tensor,
    indices: Tensor,
    shares: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    smoothing: float = 0.0,
    focal_gamma: float = 0.0,
) -> Tensor:
    """Against the candidates at `indices` [B, M], each with its share [B, M] (default 1).

    With `focal_gamma` it is the focal loss: an example that is already right counts for less.
    """
    log_p = log_probabilities(scores, mask)
    chosen = log_p.gather(1, indices)
    if focal_gamma:
        chosen = chosen * (1 - chosen.exp()).clamp(min=1e-12) ** focal_gamma
    losses = -(chosen if shares is None else chosen * shares).sum(1)
    if smoothing:
        uniform = -log_p.sum(1) / (scores.shape[1] if mask is None else mask.sum(1))
        losses = losses.lerp(uniform, smoothing)
    return losses


def kl_divergence(
    scores: Tensor, teacher_scores: Tensor, mask: Tensor | None = None, *, temperature: float = 1.0
) -> Tensor:
    """KL(teacher ‖ student), scaled so that the gradient's size does not follow the temperature."""
    student = log_probabilities(scores / temperature, mask)
    teacher = log_probabilities(teacher_scores / temperature, mask)
    return (teacher.exp() * (teacher - student)).sum(-1) * temperature**2


def squared_error(scores: Tensor, indices: Tensor, outcomes: Tensor) -> Tensor:
    """[B, M]: one value for each outcome of the candidates at `indices`."""
    return (scores.float().gather(1, indices) - outcomes).square()


def triplet_margin(anchor: Tensor, positive: Tensor, negative: Tensor, margin: float) -> Tensor:
    """On vectors [B, d], by Euclidean distance."""
    return nn.functional.triplet_margin_loss(
        anchor.float(), positive.float(), negative.float(), margin, reduction="none"
    )
