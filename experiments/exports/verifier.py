"""The verifier as a transformers sequence classifier, with its temperature folded into the head."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from tensorcode.artifacts.manifest import WEIGHTS
from tensorcode.artifacts.weights import save_weights
from tensorcode.checks import Json
from tensorcode.files import write_json
from tensorcode.lightning.base import Scored
from tensorcode.lightning.contract import Example
from tensorcode.lightning.verifier.prediction import label_order
from tensorcode.networks.backbones.foundation import config_json
from tensorcode.networks.batches import Batch

from .target import Target, made_up_texts, replaced
from .tokenizer_files import pad_id_of, words_of, write_for_transformers


class Verifier(Target):
    runner, title, needs = "transformers_verifier", "verifier", "transformers torch"

    def __init__(self, module: Any) -> None:
        super().__init__(module)
        self.verifier, self.labels = module.verifier, label_order(self.tool)
        self.verifier.drop_stale_calibration()
        self.temperature = float(self.verifier.calibration.temperature)

    def write(self, folder: Path) -> None:
        model, tokenizer = self.verifier.model, self.verifier.tokenizer
        head = [part for part in model.modules() if isinstance(part, nn.Linear)][-1]
        scaled = {name: nn.Parameter(v / self.temperature) for name, v in head.named_parameters()}
        with replaced(head, _parameters=head._parameters | scaled):
            save_weights(model, folder / WEIGHTS)
        names = {
            "architectures": [type(model).__name__],
            "id2label": dict(enumerate(self.labels)),
            "label2id": self.verifier.labels,
            "dtype": "float32",
        }
        write_json(folder / "config.json", config_json(model) | names)
        settings = {
            "model_max_length": self.verifier.token_limit,
            "pad_token": tokenizer.backend.id_to_token(pad_id_of(model)),
        }
        write_for_transformers(folder, tokenizer, settings)

    def item(self, record: Example) -> Json:
        return {side: record.inputs[side] for side in ("premise", "hypothesis")}

    def expected(self, records: Sequence[Example]) -> list[Json]:
        return [
            {"label": one["label"], "probabilities": [one["distribution"][n] for n in self.labels]}
            for one in self.module.predict_records(self.tool, records)
        ]

    def made_up(self) -> list[Json]:
        texts = made_up_texts(words_of(self.verifier.tokenizer), self.verifier.token_limit)
        pairs = [*zip(texts, reversed(texts), strict=True), (texts[-1], texts[-1])]
        given = [{"premise": one, "hypothesis": other} for one, other in pairs]
        return [self.module.example(self.tool), *given]

    def scored(self, results: list[Json], batch: Batch) -> Scored:
        chances = torch.from_numpy(np.stack([one["probabilities"] for one in results]))
        return {"log_p": chances.clamp(1e-38).log(), "label": batch["label"]}

    def notes(self) -> list[str]:
        return [
            f"The probabilities include the verifier's temperature of {self.temperature:.3g}.",
            f"Only {self.verifier.token_limit} tokens of each pair are read, with no segment ids.",
        ]


def target(module: Any, settings: object) -> Target:
    return Verifier(module)
