"""The Scene that a run starts from: new patches, a foundation or an earlier artifact."""

from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.files import read_json
from tensorcode.images import Preprocessing
from tensorcode.lightning.contract import Start
from tensorcode.lightning.ranker.labels import label_text
from tensorcode.lightning.scene.data import SceneData
from tensorcode.lightning.scene.patch_grid import fine_grid, prefers_coarse_patches
from tensorcode.limits import MAX_IMAGE_SIDE
from tensorcode.networks.backbones.foundation import Foundation
from tensorcode.networks.scene.ranker import ClipRanker, PatchRanker
from tensorcode.text.vocabulary import build_vocabulary, shared_vocabulary
from tensorcode.tools.scene import DEFAULT_QUESTION, Scene, model_type
from tensorcode.tools.scene.backbone import BackboneMode
from tensorcode.tools.scene.language import LanguageMode
from tensorcode.tools.scene.ranking import DEFAULTS, RankingMode

#: The key in a tool's extras until its linear classifier has been fitted.
UNFITTED = "pending_linear_start"
_VOCABULARY_SIZE = 50_000
_PATCH_DIMENSIONS = 64
_PROBED_IMAGES = 1_000
_MEASURED_IMAGES = 64


def starting_scene(start: Start, data: SceneData) -> Scene:
    start.require_standard()
    settings = dict(start.model)
    size = _checked_size(settings.pop("image_size", None))
    if start.init_from:
        start.require_same_model("image_size")
        tool = Scene.from_pretrained(start.init_from).float()
    elif not start.foundation:
        tool = _patch_scene(settings, size, data)
    elif model_type(source := Foundation.find(start.foundation, revision=start.revision)) == "clip":
        tool = _clip_scene(start.foundation, source, settings, data)
    elif model_type(source) == "backbone":
        if settings:
            raise InputError(f"model.{next(iter(settings))} has no effect on a vision backbone")
        where = {"revision": source.revision, "image_size": size}
        names = [label["id"] for label in _shared_labels(data)]
        tool, size = Scene.from_foundation(start.foundation, labels=names, **where), None  # type: ignore[arg-type]
        tool.extras["labels"] = _shared_labels(data)
    else:
        tool = _language_scene(start.foundation, source, settings)
    if isinstance(tool.mode, BackboneMode):
        if size:
            raise InputError("init_from brings its own model: leave model.image_size unset")
        return _classifier(tool, start, data)
    _set_freezing(tool, start.freeze_foundation)
    _record_size(tool, size, data)
    questions = _questions(data)
    if len(questions) == 1:
        (tool.extras["question"],) = questions
    if isinstance(tool.mode, RankingMode):
        _add_labels(tool, tool.mode, data)
    return tool


def _given_questions(data: SceneData) -> set[str]:
    return {r.inputs["question"] for r in data.records("train") if "question" in r.inputs}


def _shared_labels(data: SceneData) -> list[Json]:
    """The classes, or else the candidates that every training record has."""
    own = [record.inputs.get("candidates") for record in data.records("train")]
    labels = own[0] or [{"id": name, "text": name} for name in data.labels]
    if len(_given_questions(data)) > 1 or not labels or own.count(own[0]) < len(own):
        raise InputError(
            "a vision backbone reads no text, so every record needs the same question and the "
            "same labels. To rank descriptions that vary, choose a CLIP foundation"
        )
    if len(labels) < 2:
        raise InputError(
            f"every training image has the label {labels[0]['id']!r:.60}; at least two are needed"
        )
    return labels


def _classifier(tool: Scene, start: Start, data: SceneData) -> Scene:
    given, extras, network = _shared_labels(data), tool.extras, tool.classifier
    known = {label["id"] for label in extras["labels"]}
    new = [label for label in given if label["id"] not in known]
    extras["labels"] = extras["labels"] + new
    (extras["question"],) = _given_questions(data) or [extras["question"]]
    network.add_labels(len(new))
    tool.config["label_count"] += len(new)
    if start.freeze_foundation is not None:
        tool.config["freeze_foundation"] = start.freeze_foundation
        network.backbone.freeze(start.freeze_foundation)
    extras.pop("confidence", None)
    # A fit from nothing would throw away whatever an earlier Scene knows and the data does not.
    if start.has_earlier_data and len(given) == len(extras["labels"]):
        extras[UNFITTED] = True
        if network.backbone.frozen and data.may_pool and not start.asks_for_steps:
            data.pool()
    elif len(given) < len(extras["labels"]) and not start.may_forget:
        raise start.forgetting("it lacks some of its labels")
    if counts := data.strata("train"):
        extras["majority_label"] = counts.most_common(1)[0][0]
    return tool


def _checked_size(size: Any) -> tuple[int, int] | None:
    if size is None:
        return None
    sides = checks.items(size if isinstance(size, list) else [size] * 2, "model.image_size", 2, 2)
    height, width = (checks.integer(side, "model.image_size", 1, MAX_IMAGE_SIDE) for side in sides)
    return height, width


def _sample(data: SceneData, most: int) -> list[Any]:
    count = data.describe()["train"]["rows"]
    return list(data.records("train", np.random.default_rng(0).permutation(count)[:most]))


def _pixels(data: SceneData, records: list[Any], channels: int, size: tuple[int, int]) -> Tensor:
    return torch.from_numpy(np.stack(data.decoded(records, Preprocessing(channels, size)))) / 255


def _usual_size(data: SceneData, smallest: int, largest: int) -> tuple[int, int]:
    bounded = Preprocessing(1, None, smallest, largest)
    shapes = [image.shape[1:] for image in data.decoded(_sample(data, _MEASURED_IMAGES), bounded)]
    height, width = sorted(shapes, key=lambda sides: sides[0] / sides[1])[len(shapes) // 2]
    return height, width


def _questions(data: SceneData) -> set[str]:
    return {record.inputs.get("question", DEFAULT_QUESTION) for record in data.records("train")}


def _vocabulary(data: SceneData, size: int) -> list[str]:
    def texts_of(record: Any) -> list[str]:
        own = [candidate["text"] for candidate in record.inputs.get("candidates", ())]
        return [record.inputs.get("question", DEFAULT_QUESTION), *(own or [record.target])]

    records = map(texts_of, data.records("train"))
    if data.as_in_0_2:  # its checkpoints mean nothing under another vocabulary
        return build_vocabulary(chain.from_iterable(records), size)
    labels = [label_text(name, has_foundation=False) for name in data.labels]
    return shared_vocabulary(records, size, labels)


def _patch_scene(settings: Json, size: tuple[int, int] | None, data: SceneData) -> Scene:
    warm = checks.boolean(settings.pop("warm_start", True), "model.warm_start")
    words = checks.integer(settings.pop("vocabulary_size", _VOCABULARY_SIZE), "vocabulary_size")
    if "patch_size" in settings:
        largest = min(size or [MAX_IMAGE_SIDE])
        checks.integer(settings["patch_size"], "model.patch_size", maximum=largest)
    size, patch = fine_grid(
        size or _usual_size(data, 1, 256), size is not None, settings.get("patch_size")
    )
    records = _sample(data, _PROBED_IMAGES)
    pixels = _pixels(data, records, 3, size)
    channels = settings.get("in_channels", 1 if (pixels == pixels[:, :1]).all() else 3)
    pixels = pixels[:, : checks.choice(channels, "model.in_channels", (1, 3))]
    one_question = len(_questions(data)) == 1
    if "patch_size" not in settings and one_question:
        patch *= 1 + prefers_coarse_patches(pixels, [_answer(record) for record in records], patch)
    chosen = {
        "vocabulary": _vocabulary(data, words),
        "dimensions": _PATCH_DIMENSIONS,
        # Slots can look for what a question asks about only once they have read it.
        "steps": 1 if one_question else 2,
        "patch_size": patch,
        "in_channels": channels,
        "max_image_size": max(*size, DEFAULTS["max_image_size"]),
    }
    tool = Scene(chosen | settings)
    tool.extras["image_size"] = list(size)
    if warm:
        assert isinstance(tool.rank, PatchRanker)
        tool.rank.warm_start(pixels)
    return tool


def _answer(record: Any) -> str:
    texts = {one["id"]: one["text"] for one in record.inputs.get("candidates", ())}
    return str(texts.get(record.target, record.target))


def _clip_scene(name: str, source: Foundation, settings: Json, data: SceneData) -> Scene:
    warm = checks.boolean(settings.pop("warm_start", True), "model.warm_start")
    settings.setdefault(
        "dimensions", read_json(source.folder / "config.json").get("projection_dim", 512)
    )
    tool = Scene.from_foundation(name, revision=source.revision, **settings)
    if warm:
        assert isinstance(tool.rank, ClipRanker) and isinstance(tool.mode, RankingMode)
        records, side = _sample(data, _MEASURED_IMAGES), tool.rank.side
        texts = tool.mode.tokenize([_answer(record) for record in records])
        pixels = _pixels(data, records, tool.preprocessing.channels, (side, side))
        tool.rank.warm_start(pixels, [tokens.ids for tokens in texts])
    return tool


def _language_scene(name: str, source: Foundation, settings: Json) -> Scene:
    sizes = ("dimensions", "slots", "steps")
    options = {f"workspace_{k}" if k in sizes else k: value for k, value in settings.items()}
    return Scene.from_language_foundation(name, revision=source.revision, **options)


def _set_freezing(tool: Scene, frozen: bool | None) -> None:
    if isinstance(tool.mode, LanguageMode) and frozen is not None:
        tool.config["freeze_foundation"] = frozen
        tool.language.freeze(frozen)
    elif frozen is False and "foundation_config" in tool.config:
        raise InputError("a Scene's CLIP always stays frozen: leave freeze_foundation unset")


def _record_size(tool: Scene, size: tuple[int, int] | None, data: SceneData) -> None:
    """A ranker trains on one size of image, which the artifact then keeps."""
    if size is None and isinstance(tool.mode, RankingMode) and "image_size" not in tool.extras:
        bounds = tool.preprocessing
        size = tool.rank.input_size(*_usual_size(data, bounds.smallest, bounds.largest))
        size = min(size[0], bounds.largest), min(size[1], bounds.largest)
    if size:
        tool.extras["image_size"] = list(size)
        tool.after_load()


def _add_labels(tool: Scene, mode: RankingMode, data: SceneData) -> None:
    labels = list(tool.extras.get("labels", []))
    known, has_foundation = {label["id"] for label in labels}, "foundation_config" in tool.config
    labels += [
        {"id": name, "text": label_text(name, has_foundation=has_foundation)}
        for name in data.labels
        if name not in known
    ]
    own = (r.inputs.get("candidates", ()) for split in data.splits for r in data.records(split))
    most = max(len(labels), *map(len, own), tool.config["max_candidates"])
    tool.config["max_candidates"] = most
    if data.labels:
        _refuse_alike(labels, mode)
        tool.extras["labels"] = labels
        tool.extras["majority_label"] = data.strata("train").most_common(1)[0][0]


def _refuse_alike(labels: list[Json], mode: RankingMode) -> None:
    if len(labels) < 2:
        raise InputError(
            f"every training image has the label {labels[0]['id']!r:.60}; at least two are needed"
        )
    seen: dict[tuple[int, ...], str] = {}
    for label, tokens in zip(labels, mode.tokenize([one["text"] for one in labels]), strict=True):
        if (twin := seen.setdefault(tuple(tokens.ids), label["id"])) != label["id"]:
            raise InputError(
                f"the model reads the labels {twin!r:.60} and {label['id']!r:.60} alike, as it "
                "ignores case and words that it does not know. Merge or rename them"
            )
