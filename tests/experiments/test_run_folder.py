import json
import shutil

import pytest
import torch
import yaml
from safetensors.torch import load_file, save_file

from tensorcode.artifacts.folder import locked
from tests.interruptions import SignalAt, assert_identical, settings_of, status_of
from tests.jobs import JOBS
from tests.running import failure, run, tickets, train, write_jsonl


@pytest.fixture
def short(tmp_path):
    return [*JOBS["decision"](tmp_path), "trainer.max_steps=3", "trainer.precision=32"]


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def refusal(capsys, folder, *overrides):
    before = files_in(folder)
    message = failure(capsys, "train", f"output_dir={folder}", *overrides)
    assert files_in(folder) == before
    return message


def test_changed_settings_and_data_are_refused_by_name(tmp_path, short, capsys):
    folder = tmp_path / "run"
    status_of(settings_of(folder, short), SignalAt(1))
    message = refusal(capsys, folder, *short, "seed=5", "optimizer.lr=0.5")
    assert message.count("0 → 5") == 1 and message.count("lr: None → 0.5") == 1
    write_jsonl(tmp_path / "train.jsonl", tickets(60, seed=1))
    assert "data.train" in refusal(capsys, folder, *short)


def test_moved_files_and_harmless_settings_go_on_with_the_run(tmp_path):
    (first := tmp_path / "first").mkdir()
    overrides = [*JOBS["frozen_decision"](first), "trainer.max_steps=4"]
    status_of(settings_of(tmp_path / "whole", overrides))
    status_of(settings_of(first / "run", overrides), SignalAt(2))
    moved = first.rename(tmp_path / "moved")
    harmless = ["checkpoint.every_steps=1", "gates.accuracy=0", "trainer.enable_progress_bar=false"]
    overrides = [override.replace(str(first), str(moved)) for override in overrides]
    assert status_of(settings_of(moved / "run", [*overrides, *harmless])) == 0
    assert_identical(tmp_path / "whole", moved / "run")


def test_a_local_foundation_with_other_weights_is_refused(tmp_path, capsys):
    overrides = [*JOBS["frozen_decision"](tmp_path), "trainer.max_steps=1"]
    train(tmp_path / "run", *overrides)
    path = tmp_path / "encoder" / "model.safetensors"
    save_file({name: torch.ones_like(tensor) for name, tensor in load_file(path).items()}, path)
    assert "foundation.model.safetensors" in refusal(capsys, tmp_path / "run", *overrides)


def test_a_folder_in_use_or_with_foreign_files_is_refused(tmp_path, short, capsys):
    (folder := tmp_path / "run").mkdir()
    with locked(folder / ".run.lock"):
        assert "another run is working" in refusal(capsys, folder, *short)
    (folder / "report.html").write_text("mine")
    assert "would overwrite" in refusal(capsys, folder, *short)


def test_a_finished_run_is_left_alone_even_without_its_checkpoints(tmp_path, short, capsys):
    train(tmp_path / "run", *short)
    shutil.rmtree(tmp_path / "run" / "checkpoints")
    before = files_in(tmp_path / "run")
    train(tmp_path / "run", *short)
    assert "already finished" in capsys.readouterr().out
    assert files_in(tmp_path / "run") == before


def test_a_looser_gate_exports_without_training_again(tmp_path, short, capsys):
    folder = tmp_path / "run"
    assert "gate" in failure(capsys, "train", f"output_dir={folder}", *short, "gates.loss=0")
    assert not (folder / "artifact").exists()
    failed = json.loads((folder / "evaluation.json").read_text())
    checkpoints = files_in(folder / "checkpoints")
    record = train(folder, *short, "gates.loss=9")
    assert (record["metrics"], record["baselines"]) == (failed["metrics"], failed["baselines"])
    assert (folder / "artifact").is_dir() and files_in(folder / "checkpoints") == checkpoints


def test_config_yaml_repeats_the_run_and_takes_overrides(tmp_path):
    data = write_jsonl(tmp_path / "é=${x} (1).jsonl", tickets(60))
    overrides = ["tool=decision", f"data.train={data}", "trainer.max_steps=3", "batch_size=8"]
    train(tmp_path / "first", *overrides, "seed=3", "optimizer.lr=0.01")
    stored = ["--config", tmp_path / "first" / "config.yaml"]
    train(tmp_path / "again", *stored)
    assert_identical(tmp_path / "first", tmp_path / "again")
    train(tmp_path / "reseeded", *stored, "seed=4")
    config = yaml.safe_load((tmp_path / "reseeded" / "config.yaml").read_text())
    assert (config["seed"], config["data"]["seed"], config["module"]["seed"]) == (4, 4, 4)
    run("train", *stored)  # its own folder, where it has finished


@pytest.mark.parametrize("text", ["job: [", "- a list", "job: ../x\nmodule: {}\ndata: {}"])
def test_a_file_that_is_no_config_is_named(tmp_path, capsys, text):
    (tmp_path / "other.yaml").write_text(text)
    assert "other.yaml: " in failure(capsys, "train", "--config", tmp_path / "other.yaml")
