"""The head that scores each candidate against one summary vector."""

import torch
from torch import Tensor, nn

from tensorcode.networks.layers import Perceptron


class Scorer(nn.Module):
    def __init__(self, dimensions: int) -> None:
        super().__init__()
        self.module = Perceptron(4 * dimensions, dimensions, 1)

    def forward(self, summary: Tensor, candidates: Tensor) -> Tensor:
        """[B, d] against [B, C, d], or [1, C, d] where the examples share them, to [B, C]."""
        first, last = self.module.layers
        q, c, d = summary.unsqueeze(1), candidates, summary.shape[1]
        # Applying the first layer block by block spares q and a shared c from being repeated.
        of_q, of_c, of_product, of_gap = first.weight.split(d, dim=1)
        linear = nn.functional.linear
        hidden = linear(q * c, of_product) + linear((q - c).abs(), of_gap)
        hidden = hidden.add_(linear(q, of_q, first.bias)).add_(linear(c, of_c))
        return linear(nn.functional.gelu(hidden), last.weight, last.bias).squeeze(2).float()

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
