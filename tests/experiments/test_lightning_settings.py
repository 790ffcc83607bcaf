"""Callbacks, plugins, profilers and strategies that the command is given by `_target_`."""

import csv

import pytest
import torch
from lightning.pytorch.plugins import TorchCheckpointIO

from tensorcode.tools import load_tool
from tests.jobs import JOBS
from tests.running import failure, train

STOCK = "lightning.pytorch"


class CountingIO(TorchCheckpointIO):
    saves = 0

    def save_checkpoint(self, *arguments, **options):
        CountingIO.saves += 1
        super().save_checkpoint(*arguments, **options)


@pytest.fixture
def decision(tmp_path):
    return [*JOBS["decision"](tmp_path), "batch_size=16", "trainer.max_epochs=4"]


def test_named_callbacks_plugins_and_profilers_take_effect(tmp_path, decision):
    record = train(
        folder := tmp_path / "run",
        *decision,
        "callbacks=lr_monitor",
        "trainer.log_every_n_steps=2",
        f"+callbacks.stop._target_={STOCK}.callbacks.EarlyStopping",
        "callbacks.stop.monitor=train/loss",
        "callbacks.stop.stopping_threshold=99",
        f"callbacks.keep={{_target_:{STOCK}.callbacks.ModelCheckpoint,filename:mine}}",
        f"trainer.profiler._target_={STOCK}.profilers.SimpleProfiler",
        "trainer.profiler.filename=times",
        f"trainer.profiler.dirpath={folder}",
        f"trainer.plugins.io._target_={__name__}.CountingIO",
    )
    assert (record["training"]["steps"], record["training"]["strategy"]) == (4, "fused")
    assert CountingIO.saves and list(folder.rglob("mine.ckpt")) and list(folder.glob("*times*"))
    with (folder / "metrics.csv").open() as file:
        assert any(name.startswith("lr-AdamW") for name in csv.DictReader(file).fieldnames)


@pytest.mark.parametrize(
    "averaging",
    ["StochasticWeightAveraging,swa_lrs:1e-4,swa_epoch_start:1", "EMAWeightAveraging,decay:0.5"],
)
def test_the_export_has_the_weights_that_validated_best_under_averaging(
    tmp_path, decision, averaging
):
    plain = train(tmp_path / "plain", *decision, "calibrate=false")
    given = f"callbacks.mean={{_target_:{STOCK}.callbacks.{averaging}}}"
    record = train(tmp_path / "run", *decision, "calibrate=false", given)
    with (tmp_path / "run" / "metrics.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["val/loss"]]
    best = max((float(row["val/accuracy"]), -float(row["val/loss"])) for row in rows)
    assert record["metrics"]["val"]["loss"] == pytest.approx(-best[1], rel=1e-4)
    assert record["metrics"]["val"]["loss"] != pytest.approx(plain["metrics"]["val"]["loss"])


def test_a_stock_strategy_and_accumulation_train_as_the_defaults_do(tmp_path, decision):
    decision += ["loss.token_dropout=0", "trainer.max_epochs=2"]
    train(tmp_path / "whole", *decision, "batch_size=54", "optimizer.clip=0.1")
    more = ["+trainer.accumulate_grad_batches=2", "+trainer.gradient_clip_val=0.1", "batch_size=27"]
    stock = f"trainer.strategy={{_target_:{STOCK}.strategies.SingleDeviceStrategy}}"
    training = train(tmp_path / "run", *decision, *more, stock)["training"]
    assert (training["strategy"], training["batch_size"], training["optimizer"]["clip"]) == (
        "single_device",
        54,
        0.1,
    )
    tables = (
        load_tool(tmp_path / name / "artifact").rank.encode.module.weight
        for name in ("whole", "run")
    )
    torch.testing.assert_close(*tables, atol=2e-3, rtol=0)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("callbacks.x._target_=nowhere.Thing", "callbacks.x._target_ nowhere.Thing cannot be"),
        ("callbacks.x._target_=fractions.Fraction", "callbacks.x is a Fraction"),
        ("callbacks.x.monitor=loss", "callbacks.x._target_ must be"),
        ("callbacks=swa callbacks.swa.banana=1", "banana"),
        ("prompts.banana=x", "banana"),
        ("tool=agent prompts.answer=x", "no use for prompts.answer"),
        ("seed=abc", "seed must be"),
        ("+trainer.max_time=soon", "trainer.max_time must be"),
        ("optimizer.clip=1 +trainer.gradient_clip_val=2", "set one"),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(tmp_path, capsys, overrides, message):
    data = JOBS["text_agent" if "agent" in overrides else "decision"](tmp_path)
    assert message in failure(
        capsys, "train", f"output_dir={tmp_path / 'run'}", *data, *overrides.split()
    )
    assert not (tmp_path / "run").exists()
