"""A ranker's receipt for each record."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.files import blaming
from tensorcode.lightning.contract import Example
from tensorcode.lightning.roles import Predictor, all_text, brief
from tensorcode.networks.batches import Array, sorted_batches, to_device
from tensorcode.networks.layers import evaluating
from tensorcode.networks.packing import mean_by_text, pack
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

    def unbiased_vectors(self, tool: Ranker, records: Sequence[Example]) -> Array | None:
        """A tuned encoder has learnt its rows' labels, wrong ones too, so its origin is used."""
        if not tool.labels:
            return super().unbiased_vectors(tool, records)
        if not (tool.rank.foundation and tool.rank.reads_texts_alone):
            return None
        if not tool.rank.foundation.frozen or tool.extras.get("was_tuned"):
            origin = tool.config.get("foundation", {})
            if not (origin.get("revision") and isinstance(origin.get("repository"), str)):
                return None
            where = {"revision": origin["revision"], "dimensions": 8}
            tool = type(tool).from_foundation(origin["repository"], **where).to(tool.device)
        return _mean_states(tool, [all_text(record.inputs) for record in records])


def _mean_states(tool: Ranker, texts: list[str]) -> Array:
    encoder, ids = tool.rank.foundation, tool.token_rows(texts).ids
    assert encoder is not None
    means = np.empty((len(texts), encoder.width), np.float32)
    with evaluating(tool):
        for rows in sorted_batches(
            ids.lengths, 4096, 2048 if tool.device.type == "cpu" else 65_536
        ):
            packed = to_device(pack(ids.take(rows)), tool.device)
            means[rows] = mean_by_text(encoder(packed), packed).cpu()
    return means


def _blame_record(tool: Ranker, records: Sequence[Example]) -> None:
    labels = tool.labels
    for record in records:
        with blaming(record.place):
            case = tool.case_of(record.inputs, labels)
            tool.texts_of(case)
            if not case.candidates:
                tool.without_candidates(record.inputs)
