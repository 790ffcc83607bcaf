"""What generation and training need of a causal language model."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.networks.backbones.token_loss import token_losses
from tensorcode.networks.batches import Batch, LossTerms
from tensorcode.networks.losses import weighted

# Below this many tokens, holding every logit is cheaper than computing them twice.
SMALL_VOCABULARY = 4096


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

    def loss_terms(self, batch: Batch) -> LossTerms:
        """Next-token loss from `ids`, `labels` and `weights` [B, T].

        With `places`, logits are computed only at those positions of the flattened batch.
        """
        states = self.states(batch["ids"]).flatten(0, 1)
        labels, weights = batch["labels"].flatten(), batch["weights"].flatten()
        if "places" in batch:
            states, labels, weights = (
                part.index_select(0, batch["places"]) for part in (states, labels, weights)
            )
        if self.vocab_size > SMALL_VOCABULARY:
            return weighted(token_losses(self.logits, states, labels), weights)
        logits = self.logits(states).float()
        return weighted(nn.functional.cross_entropy(logits, labels, reduction="none"), weights)

    @torch.no_grad()
    def update(self, learning_rate: float) -> None:
        """One step of plain gradient descent after `loss.backward()`; clears the gradients."""
        rate = checks.number(learning_rate, "learning_rate", minimum=0)
        for parameter in self.parameters():
            if parameter.grad is not None:
                parameter.sub_(parameter.grad, alpha=rate)
        self.zero_grad()
