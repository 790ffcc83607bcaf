"""What generation and training need of a causal language model."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError


class CausalModel(nn.Module):
    vocab_size: int
    max_seq: int

    def states(self, ids: Tensor, cache: Any = None, pads: Tensor | None = None) -> Tensor:
        """[B, T] to [B, T, d]. `ids` follow what `cache` holds; `pads` [B] counts left padding."""
        raise NotImplementedError

    def logits(self, states: Tensor) -> Tensor:
        raise NotImplementedError

    def new_cache(self) -> Any:
        raise NotImplementedError

    def configuration(self) -> Json:
        raise NotImplementedError

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def forward(self, ids: Tensor | Sequence[int], cache: Any = None) -> Tensor:
        """Logits [T, vocab_size] for one sequence, or [B, T, vocab_size] for a batch."""
        ids = torch.as_tensor(ids, device=self.device)
        if ids.ndim not in (1, 2) or not ids.numel() or ids.is_floating_point():
            raise checks.refusal("ids", "one or more sequences of token ids", ids.tolist())
        if ids.shape[-1] > self.max_seq:
            raise InputError(f"{ids.shape[-1]:,} tokens do not fit max_seq = {self.max_seq:,}")
        if ids.min() < 0 or ids.max() >= self.vocab_size:
            raise InputError(f"token ids must be from 0 to {self.vocab_size - 1}")
        logits = self.logits(self.states(torch.atleast_2d(ids), cache))
        return logits[0] if ids.ndim == 1 else logits

    @torch.no_grad()
    def update(self, learning_rate: float) -> None:
        """One step of plain gradient descent after `loss.backward()`; clears the gradients."""
        rate = checks.number(learning_rate, "learning_rate", minimum=0)
        for parameter in self.parameters():
            if parameter.grad is not None:
                parameter.sub_(parameter.grad, alpha=rate)
        self.zero_grad()
