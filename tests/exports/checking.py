"""Exporting through the command, and running what a card shows."""

import json
import re

from tests.running import run


def exported(artifact, output, format="onnx", *settings):
    """The export's record."""
    run("export", f"artifact={artifact}", f"format={format}", f"output={output}", *settings)
    return json.loads((output / "evaluation.json").read_text())


def snippet(folder):
    return re.search(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.S)[1]


def card_model(folder):
    """The `Model` of the card, loaded from the folder."""
    names = {}
    exec(snippet(folder).partition('\nmodel = Model(".")')[0], names)
    return names["Model"](str(folder))


def assert_same_metrics(record, tolerance=1e-3):
    before, after = record["baselines"]["artifact"], record["metrics"][record["compared_on"]]
    assert before.keys() == after.keys()
    for name, value in before.items():
        assert abs(after[name] - value) <= tolerance * max(abs(value), 1), name
