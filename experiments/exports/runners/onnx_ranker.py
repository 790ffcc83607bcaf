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
        self.thresholds = json.loads(Path(folder, "thresholds.json").read_bytes())

    def __call__(self, cases: list[dict[str, list[str]]]) -> list[dict[str, Any]]:
        return [self.rank(**case) for case in cases]

    def rank(self, context: list[str], candidates: list[str]) -> dict[str, Any]:
        """`context` is the question or the goal, and then each piece of evidence."""
        encoded = self.tokenizer.encode_batch_fast(context + candidates)
        inputs = {
            "input_ids": np.array([one.ids for one in encoded], np.int64),
            "attention_mask": np.array([one.attention_mask for one in encoded], np.int64),
            "context": np.arange(len(context), dtype=np.int64),
            "candidates": np.arange(len(context), len(encoded), dtype=np.int64),
        }
        names = [output.name for output in self.session.get_outputs()]
        result = dict(zip(names, self.session.run(None, inputs), strict=True))
        if "confidence" in result:
            result["abstained"] = float(result["confidence"]) < self.thresholds["abstain_below"]
        return result | {"selected": int(result["scores"].argmax())}
