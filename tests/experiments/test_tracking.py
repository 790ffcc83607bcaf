import pytest
import wandb

from tests.interruptions import SignalAt, settings_of, status_of
from tests.jobs import JOBS
from tests.running import failure, run, tickets, train, write_jsonl


@pytest.fixture
def short(tmp_path):
    return [*JOBS["decision"](tmp_path), "trainer.max_steps=4", "trainer.log_every_n_steps=1"]


@pytest.fixture
def started(tmp_path, monkeypatch):
    """The arguments of each offline run."""
    for name in ("DATA", "CACHE", "CONFIG"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "wandb"))
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    calls, init = [], wandb.init
    monkeypatch.setattr(wandb, "init", lambda **options: calls.append(options) or init(**options))
    yield calls
    wandb.teardown()


def test_a_sweep_makes_one_closed_wandb_run_a_job(tmp_path, short, started, capsys):
    wrong = write_jsonl(tmp_path / "test.jsonl", [tickets(1)[0] | {"label": "network_slow"}])
    arguments = [f"output_dir={tmp_path / 'study'}", *short, f"data.test={wrong}", "logger=wandb"]
    assert "1 of 2 jobs" in failure(capsys, "train", "-m", *arguments, "gates.loss=0,9")
    assert wandb.run is None
    assert [(call["group"], call["name"]) for call in started] == [
        ("study", "gates.loss-0"),
        ("study", "gates.loss-9"),
    ]
    assert started[0]["id"] != started[1]["id"] and started[1]["config"]["job"] == "decision"
    wandb.teardown()
    (log,) = (tmp_path / "study" / "gates.loss-9").glob("wandb/offline-*/*.wandb")
    for logged in (b"train/loss", b"final/test/accuracy", b"mistakes", b"model.safetensors"):
        assert logged in log.read_bytes()


def test_a_resumed_run_keeps_its_wandb_id(tmp_path, short, started):
    settings = settings_of(tmp_path / "run", [*short, "logger=wandb"])
    assert (status_of(settings, SignalAt(2)), status_of(settings)) == (143, 0)
    assert len(started) == 2 and started[0]["id"] == started[1]["id"]


def test_wandb_without_an_account_says_what_to_do(tmp_path, short, monkeypatch, capsys):
    def refuse(**_):
        raise wandb.errors.UsageError("No API key configured.")

    monkeypatch.setattr(wandb, "init", refuse)
    arguments = [f"output_dir={tmp_path / 'run'}", *short]
    assert "logger.mode=offline" in failure(capsys, "train", *arguments, "logger=wandb")
    run("train", *arguments)  # the default never calls it


def test_tensorboard_gets_the_curves_and_the_results(tmp_path, short):
    reading = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    record = train(tmp_path / "run", *short, "logger=tensorboard")
    events = reading.EventAccumulator(str(tmp_path / "run" / "tensorboard")).Reload()
    assert [point.step for point in events.Scalars("train/loss")] == [1, 2, 3, 4]
    (final,) = events.Scalars("final/val/loss")
    assert final.value == pytest.approx(record["metrics"]["val"]["loss"])
