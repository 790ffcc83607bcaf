import pytest
import torch
from torch import nn

from tensorcode.tools import PretrainedModule


class Line(PretrainedModule):
    """A tool of a user's own, with dropout and a tied weight."""

    def __init__(self, config):
        super().__init__(config)
        self.dropout = nn.Dropout(0.3)
        self.fit = nn.Linear(self.config.setdefault("width", 3), 1)
        self.alias = self.fit

    def loss(self, inputs, targets):
        return (self.fit(self.dropout(torch.as_tensor(inputs["x"]))).sum() - targets).square()


@pytest.fixture
def line():
    return lambda **config: Line(config)
