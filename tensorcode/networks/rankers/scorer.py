"""The head that scores each candidate against one summary vector."""

from itertools import repeat

import torch
from torch import Tensor, nn

from tensorcode.networks.layers import Perceptron
from tensorcode.networks.speedups.linear import is_bare_linear, quick_linear

# Without gradients, a CPU scores so many values at a time, which stay in its caches.
_CACHED_VALUES = 2**19
_FEWEST_ROWS = 4


class Scorer(nn.Module):
    def __init__(self, dimensions: int) -> None:
        super().__init__()
        self.module = Perceptron(4 * dimensions, dimensions, 1)

    def forward(self, summary: Tensor, candidates: Tensor) -> Tensor:
        """[B, d] against [B, C, d], or [1, C, d] where the examples share them, to [B, C]."""
        _, count, d = candidates.shape
        predicts = summary.is_cpu and not torch.is_grad_enabled()
        is_bare = predicts and is_bare_linear(self.module[0]) and is_bare_linear(self.module[2])
        if is_bare and len(candidates) == 1 and self.is_dot_product():
            return self.dot_products(summary, candidates[0])
        rows = max(_CACHED_VALUES // (count * d), _FEWEST_ROWS)
        if not predicts or len(summary) <= rows:
            return self._scores(summary, candidates)
        own = candidates.split(rows) if len(candidates) > 1 else repeat(candidates)
        return torch.cat(list(map(self._scores, summary.split(rows), own)))

    def is_dot_product(self) -> bool:
        """Whether the weights still have the form that `start_as_dot_product` gave them."""
        first, last = self.module.layers
        heard, d = last.weight[0], first.out_features
        if d < 2 or heard[2:].any():
            return False
        up, down = first.weight[:2]
        rest = torch.cat([up + down, up[: 2 * d], up[3 * d :], first.bias[:2], heard.sum(0, True)])
        return not rest.any()

    def dot_products(self, summary: Tensor, candidates: Tensor) -> Tensor:
        """[B, d] against [C, d], for a scorer that `is_dot_product`: one unit's work, and not d."""
        (first, last), d = self.module.layers, summary.shape[1]
        scales = first.weight[0, 2 * d : 3 * d] * last.weight[0, 0]
        return ((summary * scales) @ candidates.mT).float() + last.bias

    def _scores(self, summary: Tensor, c: Tensor) -> Tensor:
        (first, activation, last), q, d = self.module, summary.unsqueeze(1), summary.shape[1]
        if is_bare_linear(first):
            # Applying the first layer block by block spares q and a shared c from being repeated.
            layer = self.module.layers[0]
            of_q, of_c, of_product, of_gap = layer.weight.reshape(d, 4, d).swapaxes(0, 1)
            hidden = quick_linear(q * c, of_product)
            hidden += quick_linear((q - c).abs(), of_gap)
            hidden += quick_linear(q, of_q, layer.bias)
            hidden += quick_linear(c, of_c)
        else:
            hidden = first(torch.cat(torch.broadcast_tensors(q, c, q * c, (q - c).abs()), 2))
        scores: Tensor = last(activation(hidden)).squeeze(2).float()
        return scores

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
