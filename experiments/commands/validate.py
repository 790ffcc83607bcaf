"""`tensorcode validate`: check that an artifact or export is whole, runs, and fits its record."""

from pathlib import Path

from omegaconf import DictConfig

from tensorcode import checks
from tensorcode.artifacts.manifest import CARD, RECORD, WEIGHTS
from tensorcode.errors import InputError
from tensorcode.files import blaming, file_sha256

from ..configuration.settings import ArtifactSettings
from ..exports.record import is_export, validate_export
from ..exports.target import MadeUp
from ..run.stored_record import read_record
from .artifact_loading import open_artifact


def run(config: DictConfig) -> None:
    validate(ArtifactSettings.of(config))


def validate(settings: ArtifactSettings) -> Path:
    if is_export(folder := Path(settings.artifact).expanduser()):
        validate_export(folder)
        return folder
    folder, tool, module_class = open_artifact(settings)
    print(f"ok  loads as {type(tool).__name__}: tensors fit the manifest and are finite")
    checks.plain(module_class.predict_records(tool, [MadeUp(module_class.example(tool))]))
    print("ok  predicts")
    if (folder / RECORD).is_file():
        _check_record(folder)
        print(f"ok  {RECORD} describes these weights")
    for name in (CARD, RECORD):
        if not (folder / name).is_file():
            print(f"--  has no {name}")
    return folder


def _check_record(folder: Path) -> None:
    stored = read_record(folder / RECORD)
    with blaming(folder / RECORD):
        record = checks.fields(stored, "the record", ["artifact"])
        described = checks.fields(record["artifact"], "artifact", ["sha256"])["sha256"]
        if described != file_sha256(folder / WEIGHTS):
            raise InputError(f"it was measured on other weights than {WEIGHTS}")
