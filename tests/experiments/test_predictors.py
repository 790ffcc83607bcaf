import subprocess
import sys

import pytest

from tensorcode.experiments import predictors
from tests.jobs import JOBS
from tests.running import read_jsonl, run, train

COMMAND = """
import sys
from tensorcode.experiments.cli import main
main()
print(sorted({"lightning", "datasets", "transformers"} & set(sys.modules)))"""


@pytest.mark.parametrize("job", ["decision", "planner", "scene"])
def test_predicting_without_lightning_writes_what_the_module_would(job, tmp_path, monkeypatch):
    overrides = JOBS[job](tmp_path)
    train(tmp_path / "run", *overrides, "trainer.max_steps=2")
    (source,) = (text.partition("=")[2] for text in overrides if text.startswith("data.train="))
    arguments = "predict", f"artifact={tmp_path / 'run' / 'artifact'}", f"input={source}"
    command = [sys.executable, "-c", COMMAND, *arguments, f"output={tmp_path / 'direct'}"]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "[]\n"
    monkeypatch.setattr(predictors, "_DIRECT", {})
    run(*arguments, f"output={tmp_path / 'module'}")
    assert read_jsonl(tmp_path / "direct") == read_jsonl(tmp_path / "module")
