"""What only a CUDA GPU can show. Everything here is skipped without one."""

import csv
import warnings

import pytest
import torch

from tensorcode.lightning.strategies.graphs import Graphs
from tensorcode.networks.backbones.encoder import token_states
from tensorcode.networks.backbones.foundation import Foundation
from tensorcode.networks.backbones.packed_attention import Layout, attend
from tensorcode.networks.batches import Padding, Ragged, to_device
from tensorcode.networks.packing import pack
from tests import tiny
from tests.jobs import JOBS
from tests.running import train

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
DEVICE = torch.device("cuda", 0)
NOT_CAPTURED = ("cognition", "language_scene", "slots_chatbot_on_bart")


@pytest.mark.parametrize("bf16", [False, True])
@pytest.mark.parametrize("kind", ["bert", "roberta", "distilbert", "mpnet"])
def test_packed_attention_gives_the_plain_models_states_and_gradients(tmp_path, kind, bf16):
    source = Foundation.find(tiny.encoder(tmp_path, kind))
    plain, packed = (source.load_model("AutoModel").to(DEVICE) for _ in range(2))
    rows = [list(range(4, 4 + length)) for length in (3, 40, 17, 1)]
    expected = torch.cat([plain(torch.tensor([r], device=DEVICE))[0][0] for r in rows])
    with torch.autocast("cuda", torch.bfloat16, bf16):
        batch = to_device(pack(Ragged.of(rows), Padding(static=True)), DEVICE)
        states = token_states(packed, batch)[: len(expected)]
    for result in (expected, states):
        result[:, 0].sum().backward()
    tolerance = 0.05 if bf16 else 1e-3
    torch.testing.assert_close(states.float(), expected, atol=tolerance, rtol=0)
    gradients = (model.get_input_embeddings().weight.grad for model in (plain, packed))
    wanted, found = gradients
    assert (found - wanted).norm() < tolerance * wanted.norm()


@pytest.mark.parametrize("name", JOBS)
def test_replayed_steps_train_as_eager_ones_do(tmp_path, monkeypatch, name):
    settings = [*JOBS[name](tmp_path), "trainer.accelerator=gpu", "batch_size=8"]
    settings += [
        "trainer.max_steps=30",
        "trainer.log_every_n_steps=5",
        "early_stopping.patience=null",
    ]
    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda g: replays.append(replay(g)))
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "training goes on without CUDA graphs")
        train(tmp_path / "default", *settings)
        assert len(replays) > 30 or name in NOT_CAPTURED

        # Padding moves the dropout masks, so the two paths are compared without dropout.
        monkeypatch.setattr(torch.nn.Module, "train", _without_dropout(torch.nn.Module.train))
        losses = []
        for graphs in ("true", "false"):
            train(tmp_path / graphs, *settings, f"cuda_graphs={graphs}", "trainer.precision=32")
            with (tmp_path / graphs / "metrics.csv").open() as file:
                losses.append([float(r["train/loss"]) for r in csv.DictReader(file) if r["lr"]])
    assert losses[0] == pytest.approx(losses[1], rel=2e-2, abs=1e-3)


def _without_dropout(set_mode):
    return lambda module, mode=True: set_mode(module, False)


def test_a_step_that_reads_values_on_the_host_still_runs():
    total = torch.zeros((), device=DEVICE)

    def add(batch):
        total.add_((batch["value"] * 2).item())

    def double(_):
        total.mul_(2)

    graphs = Graphs(DEVICE)
    with pytest.warns(UserWarning, match="without CUDA graphs"):
        for value in (1.0, 2.0, 3.0):
            graphs.run(add, {"value": torch.tensor([value])})
            graphs.run(double, {})  # its capture follows the one that failed
    assert total.item() == 44


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_attention_dropout_has_one_mask_forward_and_backward(dtype):
    packed = to_device(pack(Ragged.of([[1] * size for size in (30, 9, 17)])), DEVICE)
    query, key, value = torch.randn(3, 56, 4, 16, device=DEVICE, dtype=dtype).unbind()
    mixed = attend(query, key, value.requires_grad_(), Layout(packed), 0.25, 0.5)
    squares = mixed.float().square()
    (gradient,) = torch.autograd.grad(squares.sum() / 2, value)
    # The result is linear in the values, so for each head ⟨dL/dV, V⟩ is twice its loss.
    found = (gradient * value).float().sum((0, 2))
    torch.testing.assert_close(found, squares.sum((0, 2)), rtol=0.03, atol=0)
