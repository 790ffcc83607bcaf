"""A Chatbot on tensors: encoder, workspace and the memory that the decoder reads, or a decoder."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tensorcode.networks.backbones import seq2seq
from tensorcode.networks.backbones.token_loss import IGNORED, few_sizes, token_losses
from tensorcode.networks.batches import Batch, LossTerms, Padding, Ragged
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


def decoder_batch(prompts: Ragged, targets: Ragged, taught: Ragged | None) -> Batch:
    """Each prompt with its target, padded on the right, where a causal model needs no mask.

    `places` are those of the flattened `ids` that have a label, and `starts` where targets begin.
    """
    starts, ends = prompts.lengths[:, None], (prompts.lengths + targets.lengths)[:, None]
    columns = np.arange(Padding(static=True).fine(ends.max() - 1) + 1)
    in_prompt, learnt = columns < starts, (starts <= columns) & (columns < ends)
    tokens = np.zeros(learnt.shape, np.int64)
    tokens[in_prompt], tokens[learnt] = prompts.values, targets.values
    if taught is not None:
        learnt[in_prompt] = taught.values
    labels = np.where(learnt, tokens, IGNORED)[:, 1:].flatten()
    places = np.argsort(labels == IGNORED, kind="stable")[: few_sizes(int(learnt.sum()))]
    arrays = {"ids": tokens[:, :-1].copy(), "labels": labels[places], "places": places}
    return {name: torch.from_numpy(a) for name, a in (arrays | {"starts": starts[:, 0]}).items()}


def decoder_losses(model: Any, batch: Batch) -> LossTerms:
    """For each example [B]: the summed loss of its labels, and their number."""
    ids, places, labels = batch["ids"][:, : model.max_seq], batch["places"], batch["labels"]
    rows, columns = places // batch["ids"].shape[1], places % batch["ids"].shape[1]
    states = model.states(ids)[rows, columns.clamp(max=ids.shape[1] - 1)]
    terms = torch.stack([token_losses(model.logits, states, labels), labels != IGNORED], 1)
    return LossTerms(*terms.new_zeros(len(ids), 2).index_add(0, rows, terms).unbind(1))
