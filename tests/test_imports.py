"""The import rules of docs/architecture.md."""

import ast

import pytest

from tests.conftest import ROOT

FRAMEWORKS = ("lightning", "hydra", "omegaconf", "datasets")
BELOW = ("tensorcode.datamodules", "tensorcode.experiments", "tensorcode.conf")


def imports(folder):
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((path, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield from ((path, f"{node.module}.{alias.name}") for alias in node.names)


def breaches(found, banned):
    prefixes = tuple(f"{name}." for name in banned)
    return [f"{path.name}: {name}" for path, name in found if f"{name}.".startswith(prefixes)]


@pytest.mark.parametrize("folder", ["tensorcode", "datamodules", "experiments"])
def test_folders_import_only_the_library(folder):
    assert not breaches(imports(folder), BELOW)


def test_the_library_needs_no_framework_outside_its_lightning_modules():
    modules = ROOT / "tensorcode" / "lightning"
    found = [(path, name) for path, name in imports("tensorcode") if modules not in path.parents]
    assert not breaches(found, (*FRAMEWORKS, "tensorcode.lightning"))
