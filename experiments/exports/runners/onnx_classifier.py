import json
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from tokenizers import Tokenizer


class Model:
    def __init__(self, folder: str, options: Any = None) -> None:
        self.session = onnxruntime.InferenceSession(f"{folder}/model.onnx", options)
        self.tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
        self.labels = json.loads(Path(folder, "labels.json").read_bytes())
        self.thresholds = json.loads(Path(folder, "thresholds.json").read_bytes())

    def __call__(self, texts: list[Any]) -> list[dict[str, Any]]:
        if self.session.get_inputs()[0].shape[0] == "texts":  # each is a text and its evidence
            return [self.classify(own)[0] for own in texts]
        return self.classify(texts)

    def classify(self, texts: list[str]) -> list[dict[str, Any]]:
        encoded = self.tokenizer.encode_batch_fast(texts)
        inputs = {
            "input_ids": np.array([one.ids for one in encoded], np.int64),
            "attention_mask": np.array([one.attention_mask for one in encoded], np.int64),
        }
        return list(map(self.result, *self.session.run(None, inputs)))

    def result(self, probabilities: Any, confidence: float) -> dict[str, Any]:
        best = self.labels[probabilities.argmax()]
        result = {"selected_id": best, "probabilities": probabilities}
        result["confidence"] = float(confidence)
        result["abstained"] = float(confidence) < self.thresholds["abstain_below"]
        if "select_from" in self.thresholds:  # a text can have several labels
            reached = probabilities >= self.thresholds["select_from"]
            chosen = [self.labels[i] for i in np.argsort(-probabilities) if reached[i]]
            result["selected_ids"] = chosen or [best] * self.thresholds["at_least_one"]
        return result
