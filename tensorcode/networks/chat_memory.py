"""The memory that a Chatbot's decoder reads in place of the encoder's output."""

import torch
from torch import Tensor, nn

MEMORY_MODES = ("contextualized_evidence", "slots")
_SMALLEST_RMS = 2**-23


def contextualised(
    states: Tensor, mask: Tensor, slots: Tensor, projection: nn.Module, gate: Tensor
) -> Tensor:
    """Add to each row [B, N, d] what it reads from the slots, at most as large as the rows are."""
    weights = (states @ slots.transpose(1, 2) * states.shape[-1] ** -0.5).softmax(-1)
    # The weights of a row sum to one, so the projection can act on the K slots, not the N rows.
    valid = mask.unsqueeze(2)
    update = (weights @ projection(slots)).float() * valid
    direction = update / _rms(update, valid).clamp(min=_SMALLEST_RMS)
    size = gate.float().tanh() * _rms(states.float() * valid, valid)
    return states + (size * direction).to(states.dtype)


def _rms(rows: Tensor, valid: Tensor) -> Tensor:
    """[B, 1, 1] over the valid rows; the others are zero. Rescaled, so no square overflows."""
    largest = rows.detach().abs().amax((1, 2), keepdim=True).clamp(min=1e-30)
    norm: Tensor = torch.linalg.vector_norm(rows / largest, dim=(1, 2), keepdim=True)
    return norm * (valid.sum(1, keepdim=True) * rows.shape[2]).rsqrt() * largest
