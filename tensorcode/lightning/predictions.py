"""What `tensorcode predict` writes for rankers and Scenes. This file does not import Lightning."""

from collections.abc import Sequence

import torch

from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.files import blaming
from tensorcode.lightning.contract import Example
from tensorcode.networks.rankers.pairs import among
from tensorcode.tools.ranker import Ranker
from tensorcode.tools.scene import DEFAULT_QUESTION, Scene
from tensorcode.tools.scene.language import LanguageMode

_PIXELS_AT_ONCE = 2**27
_DIAGNOSTICS = ("attention", "attention_source_ids", "patch_coordinates", "relations", "workspace")


def ranker_predictions(tool: Ranker, records: Sequence[Example]) -> list[Json]:
    try:
        with among([record.place for record in records]):
            return _brief(tool.predict_batch([record.inputs for record in records]))
    except InputError:
        _blame_record(tool, records)
        raise


def _blame_record(tool: Ranker, records: Sequence[Example]) -> None:
    labels = tool.labels
    for record in records:
        with blaming(record.place):
            case = tool.case_of(record.inputs, labels)
            tool.texts_of(case)
            if not case.candidates:
                tool.without_candidates(record.inputs)


def scene_predictions(tool: Scene, records: Sequence[Example]) -> list[Json]:
    height, width = tool.preprocessing.size or [tool.preprocessing.largest] * 2
    count, receipts = max(_PIXELS_AT_ONCE // (height * width), 1), []
    for start in range(0, len(records), count):
        receipts += tool.predict_batch(scene_inputs(tool, records[start : start + count]))
    return _brief(receipts)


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


def _brief(receipts: list[Json]) -> list[Json]:
    """Without the attention maps, which are larger than all the rest."""
    return [{k: v for k, v in receipt.items() if k not in _DIAGNOSTICS} for receipt in receipts]
