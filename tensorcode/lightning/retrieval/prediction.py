"""The embedding of each query, and the order of its documents."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tensorcode.checks import Json
from tensorcode.lightning.contract import Example
from tensorcode.lightning.roles import Predictor
from tensorcode.networks.batches import Array
from tensorcode.tools.investigator import Investigator
from tensorcode.tools.part_config import owned
from tensorcode.tools.retrieval_encoder import RetrievalEncoder


class RetrievalPredictor(Predictor[Investigator]):
    def predict(self, tool: Investigator, records: Sequence[Example]) -> list[Json]:
        encoder = owned(tool.episodic_encoder, "retrieval encoder")
        queries = encoder.receipt([record.inputs["query"] for record in records], "query")
        rows = [record.inputs.get("documents", ()) for record in records]
        numbers = {text: i for i, text in enumerate(dict.fromkeys(t for row in rows for t in row))}
        documents = encoder.receipt(list(numbers), "document") if numbers else queries
        asked, searched = (_compared(encoder, r["embeddings"]) for r in (queries, documents))
        predictions = []
        for query, row in enumerate(rows):
            found = [numbers[text] for text in row]
            scores = searched[found] @ asked[query]
            ranking = [
                {"index": i, "score": scores[i].item()} for i in np.argsort(-scores).tolist()
            ]
            cut = [queries["input_truncated"][query]]
            cut += [documents["input_truncated"][i] for i in found]
            predictions.append(
                ({"ranking": ranking} if ranking else {})
                | {"embedding": queries["embeddings"][query], "input_truncated": any(cut)}
            )
        return predictions

    def example(self, tool: Investigator) -> Json:
        return {"query": "Why did it fail?", "documents": ["The disk is full.", "It is sunny."]}

    def reproduces(self, tool: Investigator, prediction: Json, row: Mapping[str, Any]) -> bool:
        found = _compared(
            owned(tool.episodic_encoder, "retrieval encoder"), prediction["embedding"]
        )
        return bool(np.allclose(found, row["embedding"], atol=1e-3))


def _compared(encoder: RetrievalEncoder, embeddings: list[Any]) -> Array:
    vectors = np.array(embeddings)
    if encoder.compares_by_dot:
        return vectors
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-12))
