"""An export that an earlier release wrote still validates."""

from tests.conftest import ROOT
from tests.running import run


def test_a_stored_export_gives_its_recorded_result(capsys):
    run("validate", f"artifact={ROOT / 'tests/stored/0.3.0/exports/onnx'}")
    assert "gives the results" in capsys.readouterr().out
