"""The embedding of each query, and the order of its documents."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tensorcode.checks import Json
from tensorcode.lightning.contract import Example
from tensorcode.lightning.roles import Predictor
from tensorcode.tools.investigator import Investigator
from tensorcode.tools.part_config import owned


class RetrievalPredictor(Predictor[Investigator]):
    def predict(self, tool: Investigator, records: Sequence[Example]) -> list[Json]:
        encoder = owned(tool.episodic_encoder, "retrieval encoder")
        rows = [[record.inputs["query"], *record.inputs.get("documents", ())] for record in records]
        numbers = {text: i for i, text in enumerate(dict.fromkeys(t for row in rows for t in row))}
        receipt = encoder.receipt(list(numbers))
        vectors, predictions = np.array(receipt["embeddings"]), []
        for row in rows:
            query, *documents = found = [numbers[text] for text in row]
            scores = vectors[documents] @ vectors[query]
            ranking = [
                {"index": i, "score": scores[i].item()} for i in np.argsort(-scores).tolist()
            ]
            predictions.append(
                ({"ranking": ranking} if ranking else {})
                | {
                    "embedding": receipt["embeddings"][query],
                    "input_truncated": any(receipt["input_truncated"][i] for i in found),
                }
            )
        return predictions

    def example(self, tool: Investigator) -> Json:
        return {"query": "Why did it fail?", "documents": ["The disk is full.", "It is sunny."]}

    def reproduces(self, tool: Investigator, prediction: Json, row: Mapping[str, Any]) -> bool:
        return bool(np.allclose(prediction["embedding"], row["embedding"], atol=1e-3))
