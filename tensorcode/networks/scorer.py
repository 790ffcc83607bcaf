"""The head that scores each candidate against one summary vector."""

from typing import Any

import torch
from torch import Tensor, nn

from tensorcode.networks.layers import Perceptron
from tensorcode.networks.twin import Twin, suits_twin


class Scorer(nn.Module):
    def __init__(self, dimensions: int) -> None:
        super().__init__()
        self.module = Perceptron(4 * dimensions, dimensions, 1)
        self._twin = Twin()

    def forward(self, summary: Tensor, candidates: Tensor) -> Tensor:
        """[B, d] against [B, C, d], or [1, C, d] where the examples share them, to [B, C]."""
        layers, (_, count, d) = self.module, candidates.shape
        if suits_twin(summary, layers.layers[0].weight, count * d * d):
            return torch.from_numpy(self._twin.run(_scores, layers, summary, candidates))
        scores: Tensor = _scores(layers, summary, candidates).float()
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


def _scores(layers: Any, summary: Any, candidates: Any) -> Any:
    """The arithmetic, on tensors or on arrays."""
    first, activation, last = layers
    q, c, d = summary[:, None], candidates, summary.shape[1]
    # Applying the first layer block by block spares q and a shared c from being repeated.
    of_q, of_c, of_product, of_gap = first.weight.reshape(d, 4, d).swapaxes(0, 1)
    hidden = (q * c) @ of_product.T + abs(q - c) @ of_gap.T
    hidden += q @ of_q.T + first.bias
    hidden += c @ of_c.T
    return last(activation(hidden)).squeeze(2)
