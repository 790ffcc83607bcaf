"""`tensorcode validate`: check that an artifact is whole, runs, and matches its record."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from tensorcode import checks
from tensorcode.artifacts.manifest import CARD, RECORD, WEIGHTS
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.files import blaming, file_sha256

from ..configuration.settings import ArtifactSettings
from ..run.stored_record import read_record
from .artifact_loading import open_artifact


@dataclass
class _MadeUp:
    inputs: Json
    target: Any = None
    place: str = "a made-up record"
    id: str | None = None


def run(config: DictConfig) -> None:
    validate(ArtifactSettings.of(config))


def validate(settings: ArtifactSettings) -> Path:
    folder, tool, module_class = open_artifact(settings)
    print(f"ok  loads as {type(tool).__name__}: tensors fit the manifest and are finite")
    checks.plain(module_class.predict_records(tool, [_MadeUp(module_class.example(tool))]))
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
