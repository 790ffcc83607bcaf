"""The commands for a script or a notebook. Keywords are their settings, with groups as dicts."""

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from omegaconf import DictConfig

from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.files import PathLike
from tensorcode.tools.base import PretrainedModule

from .commands import evaluate as evaluating
from .commands import export as exporting
from .commands.artifact_loading import open_artifact
from .commands.predict import Predictions
from .commands.train import launch
from .configuration.invocation import Invocation
from .configuration.settings import ArtifactSettings, PredictSettings, Settings
from .exports.settings import ExportSettings
from .memory_data import as_file
from .run.folder import RunFolder


class Trained(NamedTuple):
    tool: Any  # None with `export=False`
    record: Json


def train(source: Any = None, /, *, val: Any = None, test: Any = None, **settings: Any) -> Trained:
    """Train, evaluate and export, or go on with the run in `output_dir`.

    Args:
        source: A path, a Hub id, a list of dicts, a DataFrame or a `datasets` object. A
            `DatasetDict` also gives its validation and test splits.
        val, test: The other splits, in any of those forms.
        settings: Those of `tensorcode train`, such as `tool="decision", trainer={"devices": 2}`.
    """
    splits = _splits_of(source) if isinstance(source, Mapping) else {"train": source}
    given = splits | {k: v for k, v in {"val": val, "test": test}.items() if v is not None}
    typed = Settings.of(_config("train", _with_data(settings, given)))
    launch(typed)
    folder = RunFolder(typed.output_dir)
    record = folder.finished_record(typed.export) or {}
    if not (typed.export and record):
        return Trained(None, record)
    exported = ArtifactSettings.of(typed.plain | {"artifact": str(folder.artifact)})
    return Trained(open_artifact(exported).tool, record)


def evaluate(tool: PretrainedModule | PathLike, test: Any = None, **settings: Any) -> Json:
    """The evaluation record of a tool or an artifact. Only an `output_dir` keeps its files.

    Args:
        tool: A tool, or an artifact's folder or Hub id.
        test: Labelled rows, in any form that `train` takes.
        settings: Those of `tensorcode evaluate`.
    """
    with _artifact(tool) as artifact, tempfile.TemporaryDirectory() as scratch:
        given = {"artifact": artifact, "output_dir": scratch} | _with_data(settings, {"test": test})
        return evaluating.evaluate(ArtifactSettings.of(_config("evaluate", given)))


def predict(tool: PretrainedModule | PathLike, source: Any, **settings: Any) -> list[Json]:
    """One result for each row, in order, or its `error`.

    Args:
        tool: A tool, or an artifact's folder or Hub id.
        source: Rows in any form that `train` takes. A list may also hold bare texts.
        settings: Those of `tensorcode predict`.
    """
    with _artifact(tool) as artifact:
        given = {"artifact": artifact, "input": as_file(source, "input", settings)} | settings
        return list(Predictions(PredictSettings.of(_config("predict", given))).rows())


def export(
    tool: PretrainedModule | PathLike, /, output: PathLike, *, test: Any = None, **settings: Any
) -> Json:
    """Write a tool or an artifact for another runtime, and return the export's record.

    Args:
        output: The folder to write.
        test: Labelled rows on which to measure the export beside the tool.
        settings: Those of `tensorcode export`, such as `format="onnx", quantize="int8"`.
    """
    with _artifact(tool) as artifact:
        given = {"artifact": artifact, "output": output} | _with_data(settings, {"test": test})
        return exporting.export(ExportSettings.of(_config("export", given)))


def _splits_of(dataset: Mapping[str, Any]) -> Json:
    roles = {"train": "train", "validation": "val", "val": "val", "dev": "val", "test": "test"}
    if "train" not in dataset or dataset.keys() - roles.keys():
        raise InputError(f"give the splits one by one: {list(dataset)} are not among {list(roles)}")
    return {roles[name]: rows for name, rows in dataset.items()}


def _with_data(settings: Json, splits: Json) -> Json:
    given = {k: v for k, v in splits.items() if v is not None}
    data = settings.get("data", {})
    if isinstance(data, str):  # the choice of a group
        return settings | {f"data.{k}": as_file(v, k, {}) for k, v in given.items()}
    data = dict(data) | given
    files = {k: as_file(data[k], k, settings) for k in ("train", "val", "test") if k in data}
    return settings | {"data": data | files}


def _config(command: str, settings: Json) -> DictConfig:
    return Invocation.of_keywords(command, settings).compose()


@contextmanager
def _artifact(tool: PretrainedModule | PathLike) -> Iterator[str]:
    """A live tool goes through a saved copy, which also leaves the caller's as it was."""
    if not isinstance(tool, PretrainedModule):
        yield os.fspath(tool)
        return
    with tempfile.TemporaryDirectory() as scratch:
        yield str(tool.save_pretrained(Path(scratch) / "artifact"))
