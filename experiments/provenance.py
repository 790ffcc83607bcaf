"""Where a run's starting weights came from, told without local paths."""

from tensorcode import checks
from tensorcode.artifacts.hub import find_artifact
from tensorcode.artifacts.manifest import RECORD, WEIGHTS
from tensorcode.checks import Json
from tensorcode.files import blaming, file_sha256, read_json
from tensorcode.lightning.contract import Start
from tensorcode.networks.foundation import Foundation

_OF_A_STAGE = (
    *("job", "main_metric", "compared_on", "metrics", "baselines"),
    *("data", "training", "foundation"),
)


def start_of(settings: Json) -> Start:
    return Start(
        settings["foundation"],
        settings["foundation_revision"],
        settings["freeze_foundation"],
        settings["init_from"],
        settings["architecture"],
        {name: value for name, value in settings["model"].items() if value is not None},
        settings["prompts"],
    )


def provenance(start: Start) -> Json:
    """The record's `foundation`, `init_from` and earlier `stages`."""
    origin: Json = {"foundation": None, "init_from": None, "stages": []}
    if start.foundation:
        origin["foundation"] = Foundation.find(start.foundation, revision=start.revision).provenance
    if start.init_from:
        folder = find_artifact(start.init_from)
        origin["init_from"] = {"sha256": file_sha256(folder / WEIGHTS)}
        if (folder / RECORD).is_file():
            earlier = read_json(folder / RECORD)
            with blaming(folder / RECORD):
                earlier = checks.fields(earlier, "the record", (*_OF_A_STAGE, "stages"))
            origin["stages"] = [*earlier["stages"], {key: earlier[key] for key in _OF_A_STAGE}]
    return origin
