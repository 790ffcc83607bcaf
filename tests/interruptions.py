"""Runs with callbacks that stop them or take their dropout away, and what such runs leave."""

import signal

import torch
from lightning.pytorch import Callback

from tensorcode.experiments.configuration.invocation import Invocation
from tensorcode.experiments.configuration.settings import Settings
from tensorcode.experiments.run.training import train


class SignalAt(Callback):
    """Signals the last rank, and no other, during each of the steps."""

    def __init__(self, *steps, number=signal.SIGTERM):
        self.steps, self.number = steps, number

    def on_train_batch_end(self, trainer, *_):
        if trainer.global_step in self.steps and trainer.global_rank == trainer.world_size - 1:
            signal.raise_signal(self.number)


class NoDropout(Callback):
    def on_train_batch_start(self, trainer, module, *_):
        module.eval()


def settings_of(folder, overrides):
    fixed = [f"output_dir={folder}", "trainer.accelerator=cpu", "trainer.precision=32"]
    return Settings.of(Invocation.parse("train", [*fixed, *overrides]).compose())


def status_of(settings, *callbacks):
    try:
        train(settings, *callbacks)
    except SystemExit as stop:
        return stop.code
    return 0


def last_checkpoint(folder):
    return torch.load(folder / "checkpoints" / "last.ckpt", weights_only=True)


def assert_identical(one, other):
    for name in ("metrics.csv", "artifact/model.safetensors"):
        assert (one / name).read_bytes() == (other / name).read_bytes(), name
    ours, theirs = last_checkpoint(one), last_checkpoint(other)
    torch.testing.assert_close(ours["state_dict"], theirs["state_dict"], rtol=0, atol=0)
    assert ours["tensorcode"]["examples"] == theirs["tensorcode"]["examples"]
