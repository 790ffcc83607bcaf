"""A tutorial's scripts and commands run in the order of its page."""

import re
import shlex

from tests.conftest import ROOT
from tests.running import run

BLOCK = re.compile(r"```(python|sh)\n(.*?)```", re.S)


def test_the_ticket_tutorial_closes_the_loop(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    page, names = (ROOT / "docs/tutorials/tickets.md").read_text(encoding="utf-8"), {}
    for language, code in BLOCK.findall(page):
        if language == "python":
            exec(code, names)
            continue
        for line in code.replace("\\\n", " ").splitlines():
            run(*shlex.split(line)[1:])
    assert "Verdict: better" in capsys.readouterr().out
    assert (tmp_path / "tickets-onnx" / "model.onnx").is_file()
