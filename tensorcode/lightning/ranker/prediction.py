"""A ranker's receipt for each record."""

from collections.abc import Mapping, Sequence
from typing import Any

from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.files import blaming
from tensorcode.lightning.contract import Example
from tensorcode.lightning.roles import Predictor, brief
from tensorcode.networks.rankers.pairs import among
from tensorcode.tools.ranker import Ranker


class RankerPredictor(Predictor[Ranker]):
    def predict(self, tool: Ranker, records: Sequence[Example]) -> list[Json]:
        try:
            with among([record.place for record in records]):
                return brief(tool.predict_batch([record.inputs for record in records]))
        except InputError:
            _blame_record(tool, records)
            raise

    def example(self, tool: Ranker) -> Json:
        inputs: Json = {tool.keys.task: "Your text here"}
        if not tool.labels:
            inputs["evidence"] = [{"source_id": "note-1", "text": "What you observed"}]
            inputs[tool.keys.candidates] = [
                {"id": "a", "text": "The first option"},
                {"id": "b", "text": "The second option"},
            ]
        return inputs

    def reproduces(self, tool: Ranker, prediction: Json, row: Mapping[str, Any]) -> bool:
        scores = [candidate["predicted_score"] for candidate in prediction["candidates"]]
        spread = (tool.extras.get("outcomes") or {}).get("spread", 1.0)
        tolerance = 1e-3 * spread + 1e-4 * abs(row["top_score"])
        ours = (max(scores), scores[row["choice"]])
        return all(abs(score - row["top_score"]) <= tolerance for score in ours)


def _blame_record(tool: Ranker, records: Sequence[Example]) -> None:
    labels = tool.labels
    for record in records:
        with blaming(record.place):
            case = tool.case_of(record.inputs, labels)
            tool.texts_of(case)
            if not case.candidates:
                tool.without_candidates(record.inputs)
