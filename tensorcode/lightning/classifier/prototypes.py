"""Tuning an encoder for a table: each label is a vector of its own, and no text is scored twice."""

import torch
from torch import Tensor, nn

from tensorcode.lightning.classifier.examples import Examples, Linear, unit

_SCALE = 10.0
_SCALE_OF_SEVERAL = 16.0


class Prototypes(nn.Module):
    """A score is the scaled cosine of text and label, or with several labels an affine map."""

    def __init__(self, labels: int, dimensions: int, several: bool) -> None:
        super().__init__()
        self.several = several
        self.vectors = nn.Parameter(torch.zeros(labels, dimensions))
        self.bias = nn.Parameter(torch.zeros(labels), requires_grad=several)
        self.length: Tensor  # of a usual summary
        self.register_buffer("length", torch.ones(()))

    @torch.no_grad()
    def start(self, examples: Examples) -> None:
        rows = unit(examples.features)
        centres = examples.label_means(rows)
        self.length.fill_(float(torch.from_numpy(examples.features).norm(dim=1).mean()))
        if self.several:
            centres = unit(centres - rows.mean(0)) / 2
            shares = torch.from_numpy(examples.label_weights() / examples.weights.sum())
            odds = shares.logit(1e-4) / _SCALE_OF_SEVERAL
            self.bias.copy_(odds - torch.from_numpy(centres @ rows.mean(0)))
        self.vectors.copy_(torch.from_numpy(centres if self.several else unit(centres)))

    def _weight(self) -> Tensor:
        if self.several:
            return self.vectors.T * _SCALE_OF_SEVERAL
        return nn.functional.normalize(self.vectors).T * _SCALE

    def forward(self, summary: Tensor) -> Tensor:
        """The network cannot scale a summary to one length, so only training may."""
        with torch.autocast(summary.device.type, enabled=False):
            is_cosine = self.training and not self.several
            summary = summary.float()
            rows = nn.functional.normalize(summary) if is_cosine else summary / self.length
            return rows @ self._weight() + self.bias * _SCALE_OF_SEVERAL

    @torch.no_grad()
    def linear(self) -> Linear:
        parts = self._weight() / self.length, self.bias * _SCALE_OF_SEVERAL
        return Linear(*(part.cpu().numpy() for part in parts))
