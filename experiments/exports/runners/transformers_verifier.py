from typing import Any

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer


class Model:
    def __init__(self, folder: str) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(folder)
        self.model = AutoModelForSequenceClassification.from_pretrained(folder)

    def __call__(self, pairs: list[dict[str, str]]) -> list[dict[str, Any]]:
        sides = [[pair[side] for pair in pairs] for side in ("premise", "hypothesis")]
        inputs = self.tokenizer(*sides, padding=True, truncation=True, return_tensors="pt")
        with torch.no_grad():
            rows = self.model(**inputs).logits.softmax(1).numpy()
        labels = self.model.config.id2label
        return [{"label": labels[row.argmax()], "probabilities": row} for row in rows]
