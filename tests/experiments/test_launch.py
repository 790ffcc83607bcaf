"""Ranks that the command starts by itself, as real processes."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest
import yaml

from tests.interruptions import last_checkpoint
from tests.jobs import JOBS
from tests.running import failure

TWO_RANKS = ["trainer.devices=2", "trainer.accelerator=cpu"]


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def has_ended(group):
    listing = subprocess.check_output(["ps", "-A", "-o", "pgid=,stat="], text=True)
    return all(
        row[1].startswith("Z")
        for row in map(str.split, listing.splitlines())
        if row[0] == str(group)
    )


def test_sigterm_to_every_process_saves_and_leaves_none_behind(tmp_path):
    folder = tmp_path / "run é=(1), #2"
    command = [sys.executable, "-m", "tensorcode.experiments", "train", f"output_dir={folder}"]
    command += [*JOBS["decision"](tmp_path), *TWO_RANKS, "data.num_workers=1", "batch_size=2"]
    command += ["trainer.max_epochs=9999", "early_stopping.patience=null"]
    command += ["checkpoint.every_steps=2"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, process_group=0) as job:
        try:
            wait_until(lambda: job.poll() or (folder / "checkpoints" / "last.ckpt").exists())
        finally:
            os.killpg(job.pid, signal.SIGTERM)
        messages = job.communicate(timeout=300)[1]
    assert job.returncode == 143 and "Traceback" not in messages
    assert messages.count(f"Stopped at step {last_checkpoint(folder)['global_step']}.") == 1
    assert not (folder / "artifact").exists()
    wait_until(lambda: has_ended(job.pid))


def test_a_submitit_sweep_has_two_ranks_in_each_job_and_outlives_a_failure(tmp_path, capsys):
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    root = tmp_path / "sweep é=(1)"
    arguments = [f"output_dir={root}", *JOBS["decision"](tmp_path), "trainer.max_steps=2"]
    arguments += ["hydra/launcher=submitit_local", *TWO_RANKS, "data.label_case=wrong,keep"]
    message = failure(capsys, "train", "-m", *arguments)
    assert "1 of 2 jobs failed" in message and message.count("data.label_case must be") == 1
    (job,) = root.glob("[!.]*/")
    assert yaml.safe_load((job / "config.yaml").read_text())["output_dir"] == str(job)
    assert json.loads((job / "artifact" / "evaluation.json").read_text())["training"]["ranks"] == 2
