"""A verifier's judgement of each pair."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tensorcode.checks import Json
from tensorcode.lightning.contract import Example
from tensorcode.lightning.roles import Predictor
from tensorcode.tools.investigator import Investigator
from tensorcode.tools.part_config import owned


def label_order(tool: Investigator) -> list[str]:
    labels = owned(tool.verifier, "verifier").labels
    return sorted(labels, key=labels.__getitem__)


class VerifierPredictor(Predictor[Investigator]):
    def predict(self, tool: Investigator, records: Sequence[Example]) -> list[Json]:
        found = owned(tool.verifier, "verifier").check([record.inputs for record in records])
        return [{"label": max(c["distribution"], key=c["distribution"].get)} | c for c in found]

    def example(self, tool: Investigator) -> Json:
        return {"premise": "The disk is full.", "hypothesis": "No space is left."}

    def reproduces(self, tool: Investigator, prediction: Json, row: Mapping[str, Any]) -> bool:
        given = [prediction["distribution"][name] for name in label_order(tool)]
        return bool(np.allclose(given, np.exp(row["log_p"]), atol=2e-3))
