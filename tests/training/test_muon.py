import copy

import pytest
import torch

from tensorcode.training.muon import Muon


def test_it_steps_as_pytorchs_muon_and_adamw_do():
    torch.manual_seed(0)
    ours = [torch.nn.Parameter(torch.randn(shape)) for shape in [(12, 6), (12, 6), (6, 9), (5, 3)]]
    theirs, before = copy.deepcopy(ours), copy.deepcopy(ours)
    settings = {"lr": 0.1, "weight_decay": 0.1}
    optimizers = [
        Muon([{"params": ours, **settings}], ours[:3], betas=(0.9, 0.99)),
        torch.optim.Muon(theirs[:3], momentum=0.9, adjust_lr_fn="match_rms_adamw", **settings),
        torch.optim.AdamW(theirs[3:], betas=(0.9, 0.99), **settings),
    ]
    for _ in range(3):
        for one, other in zip(ours, theirs, strict=True):
            one.grad = other.grad = torch.randn_like(one)
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(ours[3], theirs[3])
    for one, other, start in zip(ours, theirs, before, strict=True):
        # PyTorch's rounds to bfloat16.
        assert ((one - other).norm() / (other - start).norm()).item() == pytest.approx(0, abs=0.04)
