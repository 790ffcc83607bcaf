"""A Chatbot on tensors: encoder, workspace, and the memory that the decoder reads."""

from typing import Any

import torch
from torch import Tensor, nn

from tensorcode.networks.backbones import seq2seq
from tensorcode.networks.backbones.token_loss import IGNORED
from tensorcode.networks.batches import Batch, LossTerms
from tensorcode.networks.workspace import Workspace

MEMORY_MODES = ("contextualized_evidence", "slots")
_SMALLEST_RMS = 2**-23


class ChatNetwork(nn.Module):
    """A base class and not a part, because the format names these layers without a prefix."""

    def build_layers(self, foundation: Any, memory_mode: str, slots: int, steps: int) -> None:
        width = foundation.config.d_model
        self.foundation = foundation
        self.memory_mode = memory_mode
        self.workspace = Workspace(width, slots, steps)
        self.memory_projection = nn.Linear(width, width)
        self.memory_gate = nn.Parameter(torch.tensor(0.01))

    def encode(self, batch: Batch) -> Tensor:
        return seq2seq.encode(self.foundation, batch["ids"], batch["mask"])

    def read(self, encoded: Tensor, mask: Tensor, ablation: str | None = None) -> dict[str, Tensor]:
        """The decoder's memory (`conditioning`), its mask, and the workspace's weights."""
        states = encoded.to(self.memory_gate.dtype)
        slots, attention, relations = self.workspace(states, mask)
        if ablation == "bypass":
            memory = states
        elif self.memory_mode == "slots":
            memory, mask = slots, mask.new_ones(slots.shape[:2])
        else:
            memory = contextualised(states, mask, slots, self.memory_projection, self.memory_gate)
        memory = (torch.zeros_like(memory) if ablation == "zero" else memory).to(encoded.dtype)
        return {
            "conditioning": memory,
            "mask": mask,
            "attention": attention,
            "relations": relations,
        }

    def target_losses(self, batch: Batch, ablation: str | None = None) -> LossTerms:
        """For each example [B]: the summed loss of its target, and its number of tokens."""
        return self.losses_given(self.read(self.encode(batch), batch["mask"], ablation), batch)

    def losses_given(self, read: dict[str, Tensor], batch: Batch) -> LossTerms:
        totals = seq2seq.target_losses(self.foundation, read["conditioning"], read["mask"], batch)
        return LossTerms(totals, (batch["labels"] != IGNORED).sum(1))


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
    memory: Tensor = states + (size * direction).to(states.dtype)
    return memory


def _rms(rows: Tensor, valid: Tensor) -> Tensor:
    """[B, 1, 1] over the valid rows; the others are zero. Rescaled, so no square overflows."""
    largest = rows.detach().abs().amax((1, 2), keepdim=True).clamp(min=1e-30)
    norm: Tensor = torch.linalg.vector_norm(rows / largest, dim=(1, 2), keepdim=True)
    return norm * (valid.sum(1, keepdim=True) * rows.shape[2]).rsqrt() * largest
