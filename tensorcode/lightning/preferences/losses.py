"""Losses on rewards: a reply's log-probability, less what it was when training started."""

import torch
from torch import Tensor, nn


def dpo_losses(chosen: Tensor, rejected: Tensor, beta: float) -> Tensor:
    """Direct preference optimisation (Rafailov et al., 2023)."""
    return -nn.functional.logsigmoid(beta * (chosen - rejected))


def kto_losses(rewards: Tensor, approved: Tensor, drift: Tensor, beta: float) -> Tensor:
    """Kahneman-Tversky optimisation (Ethayarajh et al., 2024). `drift` estimates the KL term."""
    gains = beta * (rewards - drift.clamp(min=0))
    return torch.where(approved.bool(), -gains, gains).sigmoid()
