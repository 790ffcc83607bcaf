"""The modules under a user's Trainer, with Lightning's own strategies, callbacks and plugins."""

import pytest
import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import (
    EarlyStopping,
    LambdaCallback,
    ModelCheckpoint,
    StochasticWeightAveraging,
)
from lightning.pytorch.plugins import MixedPrecision
from lightning.pytorch.tuner import Tuner

from tensorcode.errors import InputError
from tensorcode.lightning.investigator import DecisionModule
from tensorcode.lightning.strategies import FusedStrategy
from tensorcode.lightning.verifier import VerifierModule
from tensorcode.tools import load_tool
from tests.interruptions import NoDropout, settings_of
from tests.jobs import JOBS
from tests.ranks import module_and_data
from tests.running import train

BOTH = pytest.mark.parametrize("strategy", [lambda: "auto", FusedStrategy], ids=["stock", "fused"])


@pytest.fixture
def job(tmp_path):
    made = {}

    def build(name="decision", *more):
        made[name] = made.get(name) or JOBS[name](tmp_path)
        return module_and_data(settings_of(tmp_path, [*made[name], "batch_size=8", *more]))

    return build


@pytest.fixture
def trainer(tmp_path):
    def build(*callbacks, **options):
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        saves = any(isinstance(callback, ModelCheckpoint) for callback in callbacks)
        usual = {"accelerator": "cpu", "default_root_dir": tmp_path, "num_sanity_val_steps": 0}
        return Trainer(
            callbacks=list(callbacks), enable_checkpointing=saves, **quiet | usual | options
        )

    return build


def moments(trainer):
    (optimizer,) = trainer.optimizers
    states = (optimizer.state[p] for group in optimizer.param_groups for p in group["params"])
    return torch.cat([v.flatten() for state in states for v in state.values() if v.ndim])


def assert_same_gradients(one, other):
    assert (moments(one) - moments(other)).norm() < 1e-3 * moments(other).norm()


@pytest.mark.parametrize("name", JOBS)
def test_every_job_takes_the_fused_steps_loads_and_predicts(job, trainer, tmp_path, name):
    fitted = []
    for strategy in (FusedStrategy(), "auto"):
        module, data = job(name, "micro_batch_size=3")
        fitted.append(trainer(NoDropout(), strategy=strategy, max_steps=2))
        fitted[-1].fit(module, data)
    assert fitted[0].strategy.is_fused
    assert_same_gradients(*fitted)
    fitted[-1].save_checkpoint(tmp_path / "own.ckpt")
    loaded = type(module).load_from_checkpoint(tmp_path / "own.ckpt")
    torch.testing.assert_close(loaded.tool.state_dict(), module.tool.state_dict())
    predictions = [one for batch in trainer().predict(module, data) for one in batch]
    assert len(predictions) == len(list(data.records("val")))


@BOTH
def test_accumulated_batches_give_the_gradient_of_one_large_batch(job, trainer, strategy):
    # 54 rows of uneven weight in tokens, in one step; the last batch of the window is short.
    fitted = []
    for size, window in ((54, 1), (10, 7)):
        fitted.append(
            trainer(NoDropout(), strategy=strategy(), max_epochs=1, accumulate_grad_batches=window)
        )
        fitted[-1].fit(*job("causal_agent", f"batch_size={size}", "optimizer.clip=0"))
    assert [one.global_step for one in fitted] == [1, 1]
    assert_same_gradients(*fitted)


def test_a_gradient_scaler_changes_no_step(job, trainer):
    plugin = MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", init_scale=64))
    plugin.autocast_context_manager = lambda: torch.autocast("cpu", enabled=False)
    fitted = [trainer(NoDropout(), max_steps=3, plugins=plugins) for plugins in ([plugin], [])]
    for one in fitted:
        one.fit(*job("decision", "micro_batch_size=3"))
    assert_same_gradients(*fitted)


@BOTH
def test_hooks_fire_and_see_the_mean_gradient(job, trainer, strategy):
    seen = []

    class Watch(Callback):
        def on_before_backward(self, trainer, module, loss):
            seen.append(loss.item())

        def on_before_optimizer_step(self, trainer, module, optimizer):
            seen.append(torch.nn.utils.get_total_norm([p.grad for p in module.parameters()]).item())

    module, data = job("decision", "micro_batch_size=3")
    trainer(Watch(), strategy=strategy(), max_steps=1).fit(module, data)
    (row,) = module.history.rows
    assert seen == pytest.approx([row["train/loss"], row["train/gradient_norm"]], rel=1e-5)


@pytest.mark.parametrize("precision", [32, "bf16-mixed"])
@BOTH
def test_the_trainers_clipping_is_applied(job, trainer, strategy, precision):
    fitted = trainer(strategy=strategy(), max_steps=1, gradient_clip_val=1e-3, precision=precision)
    fitted.fit(*job())
    first = [state["exp_avg"] for state in fitted.optimizers[0].state.values()]
    assert torch.nn.utils.get_total_norm(first).item() == pytest.approx(1e-4, rel=1e-3)


@BOTH
def test_stock_callbacks_monitor_the_training_loss_and_set_the_rate(job, trainer, strategy):
    rates, keep = [], ModelCheckpoint(monitor="train/loss")
    note = LambdaCallback(
        on_train_batch_end=lambda t, *_: rates.append(t.optimizers[0].param_groups[0]["lr"])
    )
    average = StochasticWeightAveraging(0.0123, swa_epoch_start=2, annealing_epochs=1)
    callbacks = keep, EarlyStopping("train/loss", patience=9), average, note
    trainer(*callbacks, strategy=strategy(), max_epochs=4).fit(*job())
    assert 0 < keep.best_model_score < 2 and rates[-1] == pytest.approx(0.0123)


def test_the_rate_finder_sets_a_rate(job, trainer):
    (module, data), fitted = job(), trainer(max_epochs=6)
    finder = Tuner(fitted).lr_find(module, datamodule=data, num_training=40)
    assert torch.tensor(finder.results["loss"]).isfinite().all()
    assert module.optimization.lr == finder.suggestion() > 0
    fitted.fit(module, data)
    assert fitted.global_step == 6 * 7 and module.history.examples == 6 * 54


def test_a_planner_from_a_checkpoint_keeps_its_units(job, trainer, tmp_path):
    rows, keep = f"data.test={tmp_path / 'train.jsonl'}", ModelCheckpoint()
    (module, data), fitted = job("planner", rows), trainer(keep, max_epochs=2)
    fitted.fit(module, data)
    fitted.save_checkpoint(tmp_path / "after.ckpt")
    (expected,) = trainer().test(module, data, verbose=False)
    assert expected["test/rmse"] < 11
    for path in (keep.best_model_path, tmp_path / "after.ckpt"):
        fresh, data = job("planner", rows)
        found = trainer().test(fresh, datamodule=data, ckpt_path=path, verbose=False)
        assert found == [pytest.approx(expected, rel=1e-3)]
        for loaded in (fresh, type(module).load_from_checkpoint(path)):
            torch.testing.assert_close(
                loaded.tool.state_dict(), module.tool.state_dict(), atol=1e-3, rtol=1e-4
            )


def test_a_runs_checkpoint_asks_for_the_frozen_weights_that_it_left_out(tmp_path):
    train(tmp_path / "run", *JOBS["verifier"](tmp_path), "trainer.max_steps=2")
    path = tmp_path / "run" / "checkpoints" / "last.ckpt"
    with pytest.raises(InputError, match="tool=load_tool"):
        VerifierModule.load_from_checkpoint(path)
    exported, spoilt = (load_tool(tmp_path / "run" / "artifact") for _ in range(2))
    spoilt.verifier.model.get_input_embeddings().weight.data[0] += 1
    loaded = VerifierModule.load_from_checkpoint(path, tool=spoilt)
    torch.testing.assert_close(loaded.model.state_dict(), exported.verifier.model.state_dict())


def test_a_checkpoint_imports_nothing_and_fits_only_its_own_labels(job, trainer, tmp_path):
    (module, data), fitted = job(), trainer(max_steps=1)
    fitted.fit(module, data)
    fitted.save_checkpoint(path := tmp_path / "own.ckpt")
    module.tool.extras["labels"].reverse()
    with pytest.raises(InputError, match="differ in their labels"):
        DecisionModule.load_from_checkpoint(path, tool=module.tool)
    checkpoint = torch.load(path, weights_only=True)
    checkpoint["tensorcode"]["tool"]["identity"] = "pathlib.Path"
    torch.save(checkpoint, path)
    with pytest.raises(InputError, match="tool must be one of"):
        DecisionModule.load_from_checkpoint(path)
