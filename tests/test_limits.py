import json
import os
import subprocess
import sys

import pytest

from tensorcode import limits
from tests.conftest import ROOT

STATED = {
    name: f"{value // 2**20} MiB" if name.endswith("BYTES") else f"{value:,}"
    for name, value in vars(limits).items()
    if name.startswith("MAX_")
}


def test_the_manual_states_each_limit():
    page = (ROOT / "docs" / "limits.md").read_text(encoding="utf-8")
    assert [name for name, value in STATED.items() if f"| {value} | `{name}` |" not in page] == []


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
def test_input_past_each_limit_is_refused_within_little_memory_and_time(tmp_path):
    command = [sys.executable, "-m", "tests.past_limits"]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    refusals = json.loads(result.stdout)
    for name, value in STATED.items():
        assert value in refusals[name]
