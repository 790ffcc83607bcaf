import json
import re

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from tensorcode.experiments.commands.sweep import folder_name
from tests.jobs import JOBS
from tests.running import failure, run


@pytest.fixture
def sweep(tmp_path):
    short = [*JOBS["decision"](tmp_path), "trainer.max_steps=2", "trainer.accelerator=cpu"]
    return ["train", "-m", f"output_dir={tmp_path / 'sweep'}", *short]


def records_in(root):
    paths = root.glob("*/evaluation.json")
    return {path.parent.name: json.loads(path.read_text()) for path in paths}


def test_a_failed_job_does_not_end_the_rest_and_finished_ones_are_skipped(tmp_path, sweep, capsys):
    message = failure(capsys, *sweep, "batch_size=0,8")
    assert "1 of 2 jobs failed" in message and "batch_size must be" in message
    first = records_in(tmp_path / "sweep")
    assert list(first) == ["batch_size-8"]
    run(*sweep, "batch_size=8,16")
    table = capsys.readouterr().out
    assert re.search(r"batch_size=8 +skipped", table) and re.search(r"=16 +finished", table)
    records = records_in(tmp_path / "sweep")
    assert records["batch_size-8"] == first["batch_size-8"]
    assert records["batch_size-16"]["training"]["batch_size"] == 16
    assert "differs" in failure(capsys, *sweep, "batch_size=8,16", "seed=9")


def test_a_group_can_be_swept_and_a_misspelt_key_is_named(tmp_path, sweep, capsys):
    run(*sweep, "tool=decision,investigator")
    records = records_in(tmp_path / "sweep")
    assert {name: record["job"] for name, record in records.items()} == {
        "tool-decision": "decision",
        "tool-investigator": "investigator",
    }
    assert "did you mean 'seed'" in failure(capsys, *sweep, "tool=decision,planner", "sead=1,2")


def test_optuna_finds_the_best_result_though_told_to_minimize(tmp_path, sweep, capsys):
    pytest.importorskip("hydra_plugins.hydra_optuna_sweeper")
    options = ["n_trials=5", "sampler.seed=1", "sampler.n_startup_trials=4", "direction=minimize"]
    search = ["hydra/sweeper=optuna", *(f"hydra.sweeper.{option}" for option in options)]
    message = failure(capsys, *sweep, *search, "optimizer.lr=choice(-1.0,0.0,0.01)")
    assert "of 5 jobs failed" in message
    records = records_in(tmp_path / "sweep")
    idle, trained = (records[f"optimizer.lr-{lr}"]["metrics"]["val"] for lr in (0.0, 0.01))
    assert trained["accuracy"] > idle["accuracy"]
    found = yaml.safe_load((tmp_path / "sweep" / "optimization_results.yaml").read_text())
    assert found["best_params"] == {"optimizer.lr": 0.01}
    assert found["best_value"] == trained["accuracy"]


@given(st.lists(st.text(), min_size=2, max_size=2, unique=True))
def test_folder_names_are_plain_and_distinct(values):
    names = [folder_name({"data.train": value}) for value in values]
    assert names[0] != names[1]
    assert all(re.fullmatch(r"[A-Za-z0-9][\w.-]{0,120}", name, re.ASCII) for name in names)
