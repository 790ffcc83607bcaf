"""The manual's snippets run, its commands are valid and its links lead somewhere."""

import re
import runpy
import shlex
import sys
import types

import pytest

from tensorcode.experiments.cli import COMMANDS
from tensorcode.experiments.configuration.invocation import Invocation
from tests.conftest import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TUTORIALS = sorted((ROOT / "docs" / "tutorials").glob("*.md"))  # each has a test that runs it
# A block under `<!-- needs: ... -->` depends on a download or on the reader's files.
SNIPPET = re.compile(r"(<!-- needs:[^\n]*\n+)?```python\n(.*?)```", re.S)
COMMAND = re.compile(r"^ *tensorcode ((?:train|ablate) (?:.*\\\n)*.*)$", re.M)


def pages_with(pattern, pages=PAGES):
    found = [page for page in pages if re.search(pattern, page.read_text(encoding="utf-8"))]
    return pytest.mark.parametrize("page", found, ids=lambda page: page.name)


@pages_with(SNIPPET)
def test_snippets_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    program = types.ModuleType("snippets")
    monkeypatch.setitem(sys.modules, "snippets", program)
    for needs, code in SNIPPET.findall(page.read_text(encoding="utf-8")):
        compiled = compile(code, page.name, "exec")
        if not needs:
            exec(compiled, vars(program))


@pages_with(COMMAND)
def test_training_commands_name_real_settings(page):
    for line in COMMAND.findall(page.read_text(encoding="utf-8")):
        name, *arguments = shlex.split(line.replace("\\\n", " "), comments=True)
        assert name in COMMANDS
        if not any(argument.startswith("-") for argument in arguments):
            assert Invocation.parse(name, arguments).compose().job


@pages_with(r"\]\(", PAGES + TUTORIALS)
def test_links_lead_to_pages_and_headings(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_api_reference_is_current():
    written = runpy.run_path(str(ROOT / "docs" / "write_api.py"))["page"]()
    assert (ROOT / "docs" / "api.md").read_text(encoding="utf-8") == written
