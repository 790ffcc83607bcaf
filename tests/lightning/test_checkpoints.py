import errno
import signal
from fractions import Fraction
from functools import partial

import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback

from tensorcode.errors import RunError
from tensorcode.experiments.run import training
from tensorcode.lightning.investigator import DecisionModule
from tensorcode.lightning.metrics import Estimate
from tests.interruptions import SignalAt, assert_identical, last_checkpoint, settings_of, status_of
from tests.jobs import JOBS
from tests.running import failure, run, train

# The decision job then has 54 training rows: 4 steps an epoch, the last of them short.
SMALL = ["batch_size=16", "trainer.log_every_n_steps=3"]
# Standardised outcomes, a compact embedding table, a second optimiser, and tied weights.
KEEPS_MORE_STATE = ["planner", "retrieval_in_pieces", "text_agent", "chatbot"]


@pytest.fixture
def decision(tmp_path):
    return [*JOBS["decision"](tmp_path), *SMALL]


@pytest.fixture
def worsening(monkeypatch):
    """Validation is best at the first go and worse at every later one."""
    measure = DecisionModule.measure

    def by_step(module, rows, split):
        step = float(module.global_step)
        worse = {"accuracy": Estimate(-step, -step, -step), "loss": Estimate(step, step, step)}
        return measure(module, rows, split) | worse

    monkeypatch.setattr(DecisionModule, "measure", by_step)


def assert_resumes_exactly(tmp_path, overrides, stops):
    assert status_of(settings_of(tmp_path / "whole", overrides)) == 0
    broken = settings_of(tmp_path / "broken", overrides)
    for step in stops:
        assert status_of(broken, SignalAt(step)) == 143
        assert last_checkpoint(tmp_path / "broken")["global_step"] == step
        assert not (tmp_path / "broken" / "artifact").exists()
    assert status_of(broken) == 0
    assert_identical(tmp_path / "whole", tmp_path / "broken")
    return last_checkpoint(tmp_path / "broken")


@pytest.mark.parametrize(
    ("length", "stops"),
    [
        ("trainer.max_epochs=3", [1, 3, 4, 5, 8, 12]),
        ("trainer.max_steps=10", [4, 7, 9]),
        ("trainer.max_epochs=2 trainer.val_check_interval=3", [2, 3, 4, 7]),
        ("trainer.max_steps=13 trainer.val_check_interval=6", [4, 6, 8, 12]),
        ("trainer.max_epochs=3 trainer.check_val_every_n_epoch=2", [4, 8]),
        ("trainer.max_epochs=3 +trainer.accumulate_grad_batches=3", [1, 2, 3]),
        ("trainer.max_steps=6 trainer.precision=bf16-mixed", [3]),
        ("trainer.max_epochs=2 data.num_workers=1 micro_batch_size=5", [3]),
    ],
)
def test_a_stopped_run_ends_bit_identical(tmp_path, decision, length, stops):
    assert_resumes_exactly(tmp_path, [*decision, *length.split()], stops)


@pytest.mark.parametrize("job", KEEPS_MORE_STATE)
def test_other_jobs_resume_bit_identical(tmp_path, job):
    overrides = [*JOBS[job](tmp_path), "batch_size=8", "trainer.max_steps=4"]
    assert_resumes_exactly(tmp_path, overrides, [2])


@pytest.mark.parametrize(
    ("more", "stops", "end"),
    [([], [8, 10], 12), (["trainer.min_epochs=4", "trainer.val_check_interval=3"], [11, 16], 19)],
)
def test_early_stopping_is_kept_across_resumes(tmp_path, decision, worsening, more, stops, end):
    overrides = [*decision, "trainer.max_epochs=9", "early_stopping.patience=2", *more]
    assert assert_resumes_exactly(tmp_path, overrides, stops)["global_step"] == end


def test_the_newest_step_is_kept_and_the_best_exported(tmp_path, decision, worsening):
    record = train(tmp_path / "run", *decision, "trainer.max_epochs=3", "calibrate=false")
    files = sorted((tmp_path / "run" / "checkpoints").glob("*.ckpt"))
    best, last = (torch.load(path, weights_only=True) for path in files)
    assert (best["global_step"], last["global_step"], record["training"]["best_step"]) == (4, 12, 4)
    exported = DecisionModule.tool_class.from_pretrained(tmp_path / "run" / "artifact")
    for name, tensor in exported.state_dict().items():
        assert torch.equal(tensor, best["state_dict"][f"tool.{name}"])


def test_checkpoints_leave_a_frozen_foundation_out(tmp_path):
    train(tmp_path / "run", *JOBS["frozen_decision"](tmp_path), "trainer.max_steps=1")
    names = last_checkpoint(tmp_path / "run")["state_dict"]
    assert names and not any("encoder.layer" in name for name in names)


def test_ctrl_c_saves_and_gives_the_handlers_back(tmp_path, decision, request):
    # A job in a shell's background starts with SIGINT ignored.
    request.addfinalizer(partial(signal.signal, signal.SIGINT, signal.getsignal(signal.SIGINT)))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    before = signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)
    settings = settings_of(tmp_path / "run", decision)
    assert status_of(settings, SignalAt(2, number=signal.SIGINT)) == 130
    assert last_checkpoint(tmp_path / "run")["global_step"] == 2
    assert (signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)) == before


@pytest.mark.parametrize("stage", ["untrained_metrics", "finish", "reproduces"])
def test_sigterm_outside_training_loses_nothing(tmp_path, decision, monkeypatch, stage):
    overrides = [*decision, "trainer.max_steps=3"]
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="143"):
        patch.setattr(DecisionModule, stage, lambda *_: signal.raise_signal(signal.SIGTERM))
        train(tmp_path / "broken", *overrides)
    assert not list((tmp_path / "broken").glob("*artifact*"))
    train(tmp_path / "broken", *overrides)
    train(tmp_path / "whole", *overrides)
    assert_identical(tmp_path / "whole", tmp_path / "broken")


def test_a_failed_save_leaves_the_previous_checkpoint(tmp_path, decision, monkeypatch):
    overrides, save = [*decision, "trainer.max_epochs=2", "checkpoint.every_steps=1"], torch.save
    broken = settings_of(tmp_path / "broken", overrides)

    def fill_the_disk(checkpoint, file):
        if checkpoint["global_step"] == 6:
            file.write(b"half a checkpoint")
            raise OSError(errno.ENOSPC, "No space left on device")
        save(checkpoint, file)

    with monkeypatch.context() as patch, pytest.raises(RunError, match="No space left"):
        patch.setattr(torch, "save", fill_the_disk)
        training.train(broken)
    assert last_checkpoint(tmp_path / "broken")["global_step"] == 5
    # What SIGKILL leaves in the middle of a save, and between those of the best and the last.
    folder = tmp_path / "broken" / "checkpoints"
    (folder / ".last.ckpt.0123abcd.partial").write_bytes(b"half a checkpoint")
    (folder / "best-00000007.ckpt").write_bytes(b"never referred to")
    training.train(broken)
    training.train(settings_of(tmp_path / "whole", overrides))
    assert_identical(tmp_path / "whole", tmp_path / "broken")
    assert len(list(folder.iterdir())) == 3


def test_a_checkpoint_that_is_damaged_or_holds_objects_is_named_and_kept(
    tmp_path, decision, capsys
):
    status_of(settings_of(tmp_path / "run", decision), SignalAt(1))
    arguments = ["train", f"output_dir={tmp_path / 'run'}", "trainer.precision=32", *decision]
    path = tmp_path / "run" / "checkpoints" / "last.ckpt"
    torch.save(last_checkpoint(tmp_path / "run") | {"extra": Fraction(1, 2)}, path)
    assert "last.ckpt cannot be read" in failure(capsys, *arguments)
    path.write_bytes(b"PK damaged")
    assert "last.ckpt cannot be read" in failure(capsys, *arguments)
    assert path.read_bytes() == b"PK damaged"


def test_a_timed_out_run_exports_nothing_and_goes_on(tmp_path, decision):
    overrides = [*decision, "trainer.max_steps=3"]
    hurried = settings_of(tmp_path / "broken", [*overrides, "+trainer.max_time=00:00:00:00"])
    for step in (1, 2):
        with pytest.raises(RunError, match=f"max_time was over at step {step}"):
            training.train(hurried)
        assert not (tmp_path / "broken" / "artifact").exists()
    for name in ("broken", "whole"):
        training.train(settings_of(tmp_path / name, overrides))
    assert_identical(tmp_path / "whole", tmp_path / "broken")


def test_a_fast_dev_run_leaves_nothing(tmp_path, decision, capsys):
    run("train", f"output_dir={tmp_path / 'run'}", *decision, "+trainer.fast_dev_run=2")
    assert "passed 2 step" in capsys.readouterr().out and not (tmp_path / "run").exists()


def test_another_callback_can_end_the_run(tmp_path, decision):
    def stop(trainer, *_):
        trainer.should_stop |= trainer.global_step == 2

    settings = settings_of(tmp_path / "run", decision)
    assert (
        training.train(settings, LambdaCallback(on_train_batch_end=stop))["training"]["steps"] == 2
    )


@pytest.mark.parametrize("bad_step", [2, 5])
def test_one_non_finite_step_fails_the_run(tmp_path, decision, bad_step):
    def spoil(trainer, module, step, _):
        if trainer.global_step + 1 == bad_step:
            step.batches[0]["weight"] = step.batches[0]["weight"] * torch.inf

    overrides = [*decision, "trainer.max_steps=5", "checkpoint.every_steps=1"]
    with pytest.raises(RunError, match=f"not finite by step {bad_step}"):
        settings = settings_of(tmp_path / "run", overrides)
        training.train(settings, LambdaCallback(on_train_batch_start=spoil))
    assert not (tmp_path / "run" / "artifact").exists()
    assert last_checkpoint(tmp_path / "run")["global_step"] == bad_step - 1


def test_dropout_is_on_after_validation_and_off_in_a_frozen_foundation(tmp_path):
    modes = set()

    def note(trainer, module, *_):
        modes.add((module.tool.rank.training, module.tool.rank.foundation.model.training))

    overrides = [*JOBS["frozen_decision"](tmp_path), "trainer.max_epochs=2"]
    watch = LambdaCallback(on_train_batch_start=note)
    training.train(settings_of(tmp_path / "frozen", overrides), watch)
    assert modes == {(True, False)}
    modes.clear()
    training.train(settings_of(tmp_path / "tuned", [*overrides, "freeze_foundation=false"]), watch)
    assert modes == {(True, True)}
