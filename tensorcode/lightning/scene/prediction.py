"""A Scene's receipt for each record."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image

from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.files import blaming
from tensorcode.images import embedded, png
from tensorcode.lightning.contract import Example
from tensorcode.lightning.roles import Predictor, brief
from tensorcode.networks.batches import Array
from tensorcode.networks.layers import evaluating
from tensorcode.tools.scene import DEFAULT_QUESTION, Scene
from tensorcode.tools.scene.backbone import BackboneMode
from tensorcode.tools.scene.language import LanguageMode

_PIXELS_AT_ONCE = 2**27
_IMAGES_AT_ONCE = 256


class ScenePredictor(Predictor[Scene]):
    def example(self, tool: Scene) -> Json:
        return {"image": embedded(png(Image.new("L", (32, 32)))), **usual_inputs(tool)}

    def predict(self, tool: Scene, records: Sequence[Example]) -> list[Json]:
        height, width = tool.preprocessing.size or [tool.preprocessing.largest] * 2
        count, receipts = max(_PIXELS_AT_ONCE // (height * width), 1), []
        for start in range(0, len(records), count):
            receipts += tool.predict_batch(scene_inputs(tool, records[start : start + count]))
        return brief(receipts)

    def unbiased_vectors(self, tool: Scene, records: Sequence[Example]) -> Array | None:
        """A tuned backbone has learnt its images' labels, wrong ones too, so its origin is used."""
        if not isinstance(tool.mode, BackboneMode):
            raise InputError(
                "`tensorcode review` needs a Scene on a vision backbone, such as DINOv2"
            )
        origin = tool.config.get("foundation_source", {})
        if tool.extras.get("was_tuned") and origin.get("revision"):
            where = {"revision": origin["revision"], "image_size": tool.config["image_size"]}
            tool = Scene.from_foundation(origin["repo_id"], labels=["a", "b"], **where).to(
                tool.device
            )
        assert isinstance(tool.mode, BackboneMode)
        parts = []
        for first in range(0, len(records), _IMAGES_AT_ONCE):
            some = [(r.inputs["image"], r.place) for r in records[first : first + _IMAGES_AT_ONCE]]
            images = list(map(torch.from_numpy, tool.preprocessing.decode_all(some)))
            with evaluating(tool):
                parts.append(tool.mode.features(images).cpu().numpy())
        return np.concatenate(parts)

    def reproduces(self, tool: Scene, prediction: Json, row: Mapping[str, Any]) -> bool:
        if isinstance(tool.mode, LanguageMode):
            # Evaluation may have stopped sooner, and rounding can tip a near tie in a long answer.
            return bool(prediction["interpretation"].startswith(row["text"][:8].rstrip("\ufffd")))

        scores = [candidate["predicted_score"] for candidate in prediction["candidates"]]
        return bool(np.allclose([max(scores), scores[row["choice"]]], row["top_score"], 1e-3, 1e-2))


def scene_inputs(tool: Scene, records: Sequence[Example]) -> list[Json]:
    """Records as the checked inputs of calls."""
    images = tool.preprocessing.decode_all([(r.inputs["image"], r.place) for r in records])
    unused = ("image", "candidates") if isinstance(tool.mode, LanguageMode) else ("image",)
    asked, every = {"question": tool.extras.get("question", DEFAULT_QUESTION)}, []
    for record, image in zip(records, images, strict=True):
        given = {name: value for name, value in record.inputs.items() if name not in unused}
        every.append(asked | given | {"pixels": torch.from_numpy(image) / 255})
        with blaming(record.place):
            tool.view_of(every[-1])
    return every


def usual_inputs(tool: Scene) -> Json:
    inputs: Json = {"source_id": "image-1"}
    if "question" not in tool.extras:
        inputs["question"] = DEFAULT_QUESTION
    if "labels" not in tool.extras and not isinstance(tool.mode, LanguageMode):
        inputs["candidates"] = [
            {"id": "a", "text": "The first description"},
            {"id": "b", "text": "The second description"},
        ]
    return inputs
