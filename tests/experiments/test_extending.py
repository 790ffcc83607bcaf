"""The project of docs/extending.md, built from that page and run with its commands."""

import re
import sys

import pytest

from tensorcode.files import read_json
from tests.conftest import ROOT
from tests.running import failure, read_jsonl, run, write_jsonl

PAGE = (ROOT / "docs" / "extending.md").read_text(encoding="utf-8")
FILE = re.compile(r"```\w+\n((?:# @package.*\n)?# (\S+\.(?:py|yaml))\n(?s:.*?))```")


def test_the_pages_project_trains_evaluates_and_predicts(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    for content, name in FILE.findall(PAGE):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    lines = (f"{label} / {label} {n}\n" for n in range(10) for label in ("card", "refund"))
    (tmp_path / "tickets.log").write_text("".join(lines))
    points = [{"x": [a / 4, b / 4], "y": (a - b) / 4} for a in range(-4, 4) for b in range(-4, 4)]
    write_jsonl(tmp_path / "points.jsonl", points)

    for command in re.findall(r"^    tensorcode (.*)", PAGE, re.M):
        run(*command.split())
    assert '"selected_id": "refund"' in capsys.readouterr().out
    assert read_json("runs/evaluation/evaluation.json")["metrics"]["test"]["loss"] < 0.01
    predicted = [row["y"] for row in read_jsonl(tmp_path / "out.jsonl")]
    assert predicted == pytest.approx([point["y"] for point in points], abs=0.2)
    assert "--config-dir" in failure(capsys, "validate", "artifact=runs/line/artifact")
