"""The verifier as an ONNX graph, with its temperature."""

from pathlib import Path
from typing import Any

from torch import Tensor

from tensorcode.files import write_json

from ..target import Target
from ..tokenizer_files import write_for_model
from ..verifier import Verifier
from .graphs import text_inputs, write_graph


class OnnxVerifier(Verifier):
    runner, needs = "onnx_verifier", Target.needs

    def write(self, folder: Path) -> None:
        model = self.verifier.model

        def graph(ids: Tensor, mask: Tensor) -> Any:
            return (model(input_ids=ids, attention_mask=mask).logits / self.temperature).softmax(1)

        write_for_model(folder, self.verifier.tokenizer, self.verifier.token_limit, model)
        write_json(folder / "labels.json", self.labels)
        write_graph(folder, model, graph, text_inputs(), ["probabilities"])


def target(module: Any, settings: object) -> Target:
    return OnnxVerifier(module)
