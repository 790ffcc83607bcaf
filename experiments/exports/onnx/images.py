"""A Scene that classifies images, as an ONNX graph with its question and labels folded in."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.files import write_json
from tensorcode.images import embedded, png
from tensorcode.lightning.base import Scored
from tensorcode.lightning.contract import Evaluation, Example
from tensorcode.lightning.evaluation.choices import choice_results
from tensorcode.networks.batches import Batch, Ragged
from tensorcode.networks.scene.ranker import ClipRanker, scene_batch
from tensorcode.tools.confidence import Confidence
from tensorcode.tools.scene import DEFAULT_QUESTION
from tensorcode.tools.scene.backbone import BackboneMode
from tensorcode.tools.scene.language import LanguageMode

from ..target import Runner, Target, replaced
from .graphs import confidence_of, thresholds_of, write_graph
from .rankers import signals_in, with_plain_confidence


def target(module: Any, settings: object) -> Target:
    tool = module.tool
    if isinstance(tool.mode, LanguageMode):
        raise InputError("this Scene writes text, and only one that classifies has an ONNX graph")
    if "labels" not in tool.extras or not tool.preprocessing.size:
        raise InputError(
            "this Scene ranks the candidates that each call brings, and only one that was trained "
            "on a fixed set of labels has an ONNX graph"
        )
    return ImageClassifier(module)


class ImageClassifier(Target):
    runner, title, needs = "onnx_images", "image classifier", "onnxruntime pillow numpy"

    def __init__(self, module: Any) -> None:
        super().__init__(module)
        self.labels = self.tool.extras["labels"]
        self.question = self.tool.extras.get("question", DEFAULT_QUESTION)
        self.has_backbone = isinstance(self.tool.mode, BackboneMode)

    def write(self, folder: Path) -> None:
        steps, judge = self.tool.preprocessing, Confidence.read(self.tool.extras)
        names = "channels", "size", "short_side", "resample"
        write_json(folder / "preprocessing.json", {name: getattr(steps, name) for name in names})
        write_json(folder / "labels.json", [label["id"] for label in self.labels])
        write_json(folder / "thresholds.json", thresholds_of(self.tool.extras))
        network = self.tool.classifier if self.has_backbone else self.tool.rank
        ranked = None if self.has_backbone else self._ranking()

        def graph(pixels: Tensor) -> tuple[Tensor, Tensor]:
            if ranked:
                scores = ranked(pixels)
                return scores.softmax(1), confidence_of(judge, scores)
            scores = network.head(features := network.backbone(pixels))
            return scores.softmax(1), confidence_of(judge, scores, features, network.centres)

        example = torch.zeros(2, steps.channels, *steps.size, dtype=torch.uint8)
        inputs = {"pixels": (example, ["batch"])}
        write_graph(folder, network, graph, inputs, ["probabilities", "confidence"])

    def _ranking(self) -> Callable[[Tensor], Tensor]:
        """The scores of images under the patch or the CLIP ranker."""
        network, tokenize = self.tool.rank, self.tool.mode.tokenize
        texts = scene_batch(
            torch.empty(0),
            network.perceive_questions(Ragged.of_ids(tokenize([self.question]))),
            network.perceive_candidates(Ragged.of_ids(tokenize([n["text"] for n in self.labels]))),
            Ragged.of([list(range(len(self.labels)))]),
        )

        def scores(pixels: Tensor) -> Tensor:
            seen = network.perceive_batch(pixels) if isinstance(network, ClipRanker) else pixels
            found: Tensor = network(texts | {"images": seen}).scores
            return found

        return scores

    def item(self, record: Example) -> str:
        given = record.inputs
        own = given.get("question", self.question), given.get("candidates", self.labels)
        if own != (self.question, self.labels):
            raise InputError(
                f"{record.place} has a question or candidates of its own, and the ONNX graph "
                "takes only an image"
            )
        return str(given["image"])

    def expected(self, records: Sequence[Example]) -> list[Json]:
        names = "selected_id", "confidence", "abstained"
        return [
            {name: receipt[name] for name in names if name in receipt}
            | {"probabilities": [candidate["probability"] for candidate in receipt["candidates"]]}
            for receipt in self.module.predict_records(self.tool, records)
        ]

    def made_up(self) -> list[Json]:
        draw = np.random.default_rng(0).integers
        shapes = (4, 4, 3), (9, 14, 3), (15, 8, 4), (12, 12)  # the last two: transparent, and grey
        images = (Image.fromarray(draw(0, 256, shape, np.uint8)) for shape in shapes)
        return [{"image": embedded(png(image)), "source_id": "image"} for image in images]

    def scored(self, results: list[Json], batch: Batch) -> Scored:
        chances = torch.from_numpy(np.stack([one["probabilities"] for one in results]))
        return choice_results(chances.clamp(1e-38).log(), batch) | {"signals": signals_in(results)}

    def evaluate(self, run: Runner, split: str) -> Evaluation:
        with replaced(self.tool, extras=with_plain_confidence(self.tool.extras)):
            return super().evaluate(run, split)

    def notes(self) -> list[str]:
        return ["The graph takes bytes [batch, channels, height, width], and normalises them."]
