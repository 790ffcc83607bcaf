"""Cross-entropy over a large vocabulary without holding every logit at once."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from tensorcode.networks.batches import Padding

IGNORED = -100
_CPU_ACTIVATIONS = 25_000_000  # tokens × width × layers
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


def few_sizes(count: int) -> int:
    """Rounded up, since oneDNN keeps a kernel, and CUDA a graph, for each shape that it meets."""
    return Padding(static=True).fine(-(-count // 32) * 32)


def piece_tokens(decoder: Any, most: int) -> int:
    """How many tokens to run at once. A CPU gains nothing from more than fill about 2 GB."""
    config = decoder.config.get_text_config()
    fitting = _CPU_ACTIVATIONS // (config.hidden_size * config.num_hidden_layers)
    return min(max(int(fitting), 512), most) if decoder.device.type == "cpu" else most
