"""`tensorcode evaluate`: measure any artifact on labelled data."""

from pathlib import Path

from omegaconf import DictConfig

from tensorcode.artifacts.manifest import MANIFEST, RECORD, WEIGHTS
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.files import file_sha256, write_json
from tensorcode.lightning.base import AnyModule

from ..configuration.settings import ArtifactSettings
from ..configuration.targets import build
from ..reports.page import write_report
from ..reports.table import print_results
from ..run.results import Results
from .artifact_loading import open_artifact


def run(config: DictConfig) -> None:
    evaluate(ArtifactSettings.of(config))


def evaluate(settings: ArtifactSettings) -> Json:
    if settings.data["test"] is None:
        raise InputError("`tensorcode evaluate` needs data.test=FILE")
    folder = Path(settings.output_dir).expanduser()
    if folder.is_file():
        raise InputError(f"output_dir {folder} is a file; name a folder")
    if (folder / MANIFEST).exists() or (folder / "checkpoints").exists():
        raise InputError(f"{folder} holds a model and its own record; choose another output_dir")
    data = build(settings.data, "data")
    data.load_records()
    artifact, tool, _ = open_artifact(settings)
    module: AnyModule = build(settings.module, "module", tool)
    module.to(tool.device).eval().use(data)
    results = Results.of(module)
    record = results.record(module, settings.job)
    record["artifact"] = {"sha256": file_sha256(artifact / WEIGHTS)}
    write_json(folder / RECORD, record)
    write_report(
        folder / "report.html", record, module.details(results.splits["test"].rows, "test"), []
    )
    print_results(record)
    print(f"Record: {folder / RECORD}")
    return record
