"""Cross-entropy over a large vocabulary without holding every logit at once."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

IGNORED = -100
TOKENS_AT_ONCE = 2048


def token_losses(head: Callable[[Tensor], Tensor], states: Tensor, labels: Tensor) -> Tensor:
    """The loss [T] of each label under `head(states)`; zero where the label is IGNORED."""

    def losses(states: Tensor, labels: Tensor) -> Tensor:
        return nn.functional.cross_entropy(head(states).float(), labels, reduction="none")

    if len(labels) <= TOKENS_AT_ONCE:
        return losses(states, labels)
    pieces = zip(states.split(TOKENS_AT_ONCE), labels.split(TOKENS_AT_ONCE), strict=True)
    return torch.cat(
        [checkpoint(losses, *p, use_reentrant=False, preserve_rng_state=False) for p in pieces]
    )
