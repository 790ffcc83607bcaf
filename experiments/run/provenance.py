"""Where a run's starting weights came from, told without local paths."""

from pathlib import Path

from tensorcode import checks
from tensorcode.artifacts.hub import find_artifact, local_folder
from tensorcode.artifacts.manifest import MANIFEST, RECORD, WEIGHTS, Manifest
from tensorcode.checks import Json
from tensorcode.files import blaming, file_sha256
from tensorcode.lightning.contract import Start, ToolData
from tensorcode.networks.backbones.foundation import Foundation

from ..configuration.settings import Settings
from .stored_record import read_record

_OF_A_STAGE = (
    *("job", "main_metric", "compared_on", "metrics", "baselines"),
    *("data", "training", "foundation"),
)
_FOUNDATION_FILES = ("config.json", "tokenizer*", "vocab*", "*.safetensors")


def start_of(settings: Settings) -> Start:
    return Start(
        settings.foundation,
        settings.foundation_revision,
        settings.freeze_foundation,
        settings.init_from,
        settings.architecture,
        {name: value for name, value in settings.model.items() if value is not None},
        settings.prompts,
        settings.teacher,
        settings.asks_for_steps,
    )


def provenance(start: Start) -> Json:
    """The record's `foundation`, `init_from` and earlier `stages`."""
    origin: Json = {"foundation": None, "init_from": None, "stages": []}
    if start.foundation:
        origin["foundation"] = Foundation.find(start.foundation, revision=start.revision).provenance
    if start.init_from:
        folder = find_artifact(start.init_from)
        origin["init_from"] = _weights_of(folder)
        if (folder / RECORD).is_file():
            earlier = read_record(folder / RECORD)
            with blaming(folder / RECORD):
                earlier = checks.fields(earlier, "the record", (*_OF_A_STAGE, "stages"))
            origin["stages"] = [*earlier["stages"], {key: earlier[key] for key in _OF_A_STAGE}]
    if start.teacher:
        origin["teacher"] = _weights_of(find_artifact(start.teacher))
    return origin


def _weights_of(folder: Path) -> Json:
    Manifest.read(folder)  # says so if this is no artifact
    return {"sha256": file_sha256(folder / WEIGHTS)}


def contents(start: Start, data: ToolData) -> Json:
    """What a run starts from, told by content: a path may move, and a folder may be edited."""
    found: Json = {f"data.{split}": facts["sha256"] for split, facts in data.describe().items()}
    if start.foundation and (folder := local_folder(start.foundation)):
        found["foundation"] = _digests(folder, *_FOUNDATION_FILES)
    elif start.foundation:
        found["foundation"] = Foundation.find(start.foundation, revision=start.revision).provenance
    if start.init_from:
        found["init_from"] = _digests(find_artifact(start.init_from), MANIFEST, WEIGHTS)
    if start.teacher:
        found["teacher"] = _digests(find_artifact(start.teacher), MANIFEST, WEIGHTS)
    return found


def _digests(folder: Path, *patterns: str) -> Json:
    files = (path for pattern in patterns for path in folder.glob(pattern) if path.is_file())
    return {path.name: file_sha256(path) for path in files}


def pinned(settings: Settings, origin: Json) -> Json:
    """With the foundation's commit in place of a branch that may move."""
    return settings.plain | {"foundation_revision": (origin["foundation"] or {}).get("revision")}
