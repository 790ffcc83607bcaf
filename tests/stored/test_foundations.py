"""The artifacts of architecture version 2, and agents with a chat template, still open."""

import pytest

from tensorcode.files import read_json
from tensorcode.tools import load_tool
from tests.stored.write_foundations import SAMPLES, numbers_of

EXPECTED = read_json(SAMPLES / "expected.json")


@pytest.mark.parametrize("name", EXPECTED)
def test_artifacts_compute_what_they_did(name):
    assert numbers_of(load_tool(SAMPLES / name)) == pytest.approx(EXPECTED[name], abs=1e-4)
