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

    def __call__(self, pairs: list[dict[str, str]]) -> list[dict[str, Any]]:
        encoded = self.tokenizer.encode_batch_fast([(p["premise"], p["hypothesis"]) for p in pairs])
        inputs = {
            "input_ids": np.array([one.ids for one in encoded], np.int64),
            "attention_mask": np.array([one.attention_mask for one in encoded], np.int64),
        }
        (rows,) = self.session.run(None, inputs)
        return [{"label": self.labels[row.argmax()], "probabilities": row} for row in rows]
