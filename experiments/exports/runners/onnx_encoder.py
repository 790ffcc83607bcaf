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
        self.prompts = json.loads(Path(folder, "prompts.json").read_bytes())

    def __call__(self, texts: list[dict[str, str]]) -> list[dict[str, Any]]:
        """Each has a `text`, and as its `role` either "query" or "document"."""
        encoded = self.tokenizer.encode_batch_fast(
            [self.prompts[one["role"]] + one["text"] for one in texts]
        )
        inputs = {
            "input_ids": np.array([one.ids for one in encoded], np.int64),
            "attention_mask": np.array([one.attention_mask for one in encoded], np.int64),
        }
        return [{"embedding": row} for row in self.session.run(None, inputs)[0]]
