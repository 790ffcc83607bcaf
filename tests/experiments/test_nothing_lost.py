"""Damage is noticed, and no command replaces a file that is not its own."""

import shutil

import pytest
import torch

from tensorcode.tools import Decision
from tests.interruptions import SignalAt, settings_of, status_of
from tests.jobs import JOBS
from tests.running import failure, run, train


@pytest.fixture
def short(tmp_path):
    return [*JOBS["decision"](tmp_path), "trainer.max_steps=2", "trainer.precision=32"]


@pytest.mark.parametrize("name", ["report.html", "evaluation.json"])
def test_evaluate_replaces_only_its_own_results(tmp_path, short, capsys, name):
    train(tmp_path / "run", *short)
    evaluate = "evaluate", f"artifact={tmp_path}/run/artifact", f"data.test={tmp_path}/train.jsonl"
    shutil.rmtree(tmp_path / "run" / "checkpoints")
    assert "its own record" in failure(capsys, *evaluate, f"output_dir={tmp_path / 'run'}")
    for _ in range(2):
        run(*evaluate, f"output_dir={tmp_path / 'out'}")
    (tmp_path / "out" / name).write_text("{}")
    assert "would be overwritten" in failure(capsys, *evaluate, f"output_dir={tmp_path / 'out'}")
    assert (tmp_path / "out" / name).read_text() == "{}"


def test_a_checkpoint_with_zeroed_weights_is_refused(tmp_path, short, capsys):
    status_of(settings_of(tmp_path / "run", short), SignalAt(1))
    path = tmp_path / "run" / "checkpoints" / "last.ckpt"
    with path.open("rb+") as file:
        file.seek(path.stat().st_size // 4)
        file.write(bytes(4096))
    message = failure(capsys, "train", f"output_dir={tmp_path / 'run'}", *short)
    assert "last.ckpt cannot be read" in message and not (tmp_path / "run" / "artifact").exists()


def test_a_finished_run_notices_its_missing_weights_and_exports_them_again(tmp_path, short, capsys):
    train(tmp_path / "run", *short)
    weights = tmp_path / "run" / "artifact" / "model.safetensors"
    before = weights.read_bytes()
    weights.unlink()
    assert "model.safetensors is missing" in failure(
        capsys, "train", f"output_dir={tmp_path / 'run'}", *short
    )
    shutil.rmtree(weights.parent)
    train(tmp_path / "run", *short)
    assert weights.read_bytes() == before


def test_copying_weights_over_a_large_artifact_leaves_the_loaded_tool_alone(tmp_path):
    config = {"vocabulary": [f"w{n}" for n in range(70_000)], "dimensions": 128}
    old, new = (Decision(config).save_pretrained(tmp_path / name) for name in ("old", "new"))
    tool = Decision.from_pretrained(old)
    before = tool.rank.encode.module.weight.detach().clone()
    shutil.copyfile(new / "model.safetensors", old / "model.safetensors")
    assert torch.equal(tool.rank.encode.module.weight, before)
