"""The head that scores each candidate against one summary vector."""

from functools import partial
from itertools import repeat
from typing import Any

import torch
from torch import Tensor, nn

from tensorcode.networks.layers import Perceptron
from tensorcode.networks.twin import Twin, affine, suits_twin

# Without gradients, a CPU scores so many values at a time, which stay in its caches.
_CACHED_VALUES = 2**19
_FEWEST_ROWS = 4


class Scorer(nn.Module):
    def __init__(self, dimensions: int) -> None:
        super().__init__()
        self.module = Perceptron(4 * dimensions, dimensions, 1)
        self._twin = Twin()

    def forward(self, summary: Tensor, candidates: Tensor) -> Tensor:
        """[B, d] against [B, C, d], or [1, C, d] where the examples share them, to [B, C]."""
        layers, (_, count, d) = self.module, candidates.shape
        if suits_twin(summary, layers.layers[0].weight, count * d * d):
            return torch.from_numpy(self._twin.run(scores_of, layers, summary, candidates))
        rows = max(_CACHED_VALUES // (count * d), _FEWEST_ROWS)
        if torch.is_grad_enabled() or not summary.is_cpu or len(summary) <= rows:
            scores: Tensor = scores_of(layers, summary, candidates).float()
            return scores
        own = candidates.split(rows) if len(candidates) > 1 else repeat(candidates)
        return torch.cat(list(map(partial(scores_of, layers), summary.split(rows), own))).float()

    @torch.no_grad()
    def start_as_dot_product(self, scale: float) -> None:
        """Score q · c × scale. The other units keep their random inputs and start unheard."""
        first, last = self.module.layers
        d = first.out_features
        if d < 2:
            return
        last.weight.zero_()
        last.bias.zero_()
        first.weight[:2] = 0
        first.bias[:2] = 0
        # GELU(x) − GELU(−x) is exactly x.
        for unit, sign in enumerate((1, -1)):
            first.weight[unit, 2 * d : 3 * d] = sign * scale
            last.weight[0, unit] = sign

    @torch.no_grad()
    def rescale(self, scale: float, shift: float) -> None:
        """Make every score `scale` × what it was + `shift`."""
        last = self.module.layers[1]
        last.weight.mul_(scale)
        last.bias.mul_(scale).add_(shift)


def scores_of(layers: Any, summary: Any, candidates: Any) -> Any:
    """The arithmetic, on tensors or on arrays."""
    first, activation, last = layers
    q, c, d = summary[:, None], candidates, summary.shape[1]
    # Applying the first layer block by block spares q and a shared c from being repeated.
    of_q, of_c, of_product, of_gap = first.weight.reshape(d, 4, d).swapaxes(0, 1)
    hidden = affine(q * c, of_product)
    hidden += affine(abs(q - c), of_gap)
    hidden += affine(q, of_q, first.bias)
    hidden += affine(c, of_c)
    return last(activation(hidden)).squeeze(2)
