import string

import pytest
import torch

from tensorcode.agent import CharTokenizer, GPTModel


@pytest.fixture(scope="session")
def tokenizer():
    return CharTokenizer(string.printable)


@pytest.fixture(scope="session", params=["sinusoidal", "rotary"])
def model(request, tokenizer):
    """Large random weights, so that every token in view sways the next."""
    torch.manual_seed(0)
    model = GPTModel(tokenizer.vocab_size, 16, 2, 32, 2, 24, positions=request.param)
    for parameter in model.parameters():
        if parameter.ndim == 2:
            torch.nn.init.normal_(parameter, std=0.4)
    return model
