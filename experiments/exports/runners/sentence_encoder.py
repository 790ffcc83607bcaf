from typing import Any

from sentence_transformers import SentenceTransformer


class Model:
    def __init__(self, folder: str) -> None:
        self.model = SentenceTransformer(folder, device="cpu")

    def __call__(self, texts: list[dict[str, str]]) -> list[dict[str, Any]]:
        """Each has a `text`, and as its `role` either "query" or "document"."""
        results: list[dict[str, Any]] = [{} for _ in texts]
        encoders = {"query": self.model.encode_query, "document": self.model.encode_document}
        for role in {one["role"] for one in texts}:
            rows = [row for row, one in enumerate(texts) if one["role"] == role]
            vectors = encoders[role]([texts[row]["text"] for row in rows])
            for row, vector in zip(rows, vectors, strict=True):
                results[row]["embedding"] = vector
        return results
