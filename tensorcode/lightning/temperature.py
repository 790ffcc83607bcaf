"""The temperature at which a ranker's probabilities fit held-out rows best."""

from collections.abc import Iterable

import torch
from torch import Tensor

from tensorcode.networks.batches import Batch
from tensorcode.networks.losses import cross_entropy

# With fewer mistakes than this, the fit would only make the model sure of everything.
_FEWEST_MISTAKES = 10
_TEMPERATURES = [2 ** (step / 10) for step in range(-40, 41)]


def fitted_temperature(scored: Iterable[tuple[Tensor, Batch]]) -> float | None:
    """From each batch with its scores, or None if they are too little to go by."""
    losses, mistakes = torch.zeros(len(_TEMPERATURES), dtype=torch.float64), 0
    for scores, batch in scored:
        mask, indices, shares = (
            batch[k] for k in ("candidate_mask", "target_index", "target_value")
        )
        sums = [cross_entropy(scores / t, indices, shares, mask).sum() for t in _TEMPERATURES]
        losses += torch.stack(sums).cpu()
        choices = scores.masked_fill(~mask, -torch.inf).argmax(1, keepdim=True)
        mistakes += int((((indices == choices) * shares).sum(1) == 0).sum())
    return _TEMPERATURES[int(losses.argmin())] if mistakes >= _FEWEST_MISTAKES else None
