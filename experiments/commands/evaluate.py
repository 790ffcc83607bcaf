"""`tensorcode evaluate`: measure any artifact on labelled data."""

from contextlib import suppress
from pathlib import Path

from omegaconf import DictConfig

from tensorcode.artifacts.hub import find_artifact
from tensorcode.artifacts.manifest import MANIFEST, RECORD, WEIGHTS, Manifest
from tensorcode.checks import Json
from tensorcode.errors import InputError, TensorCodeError
from tensorcode.files import file_sha256, write_json
from tensorcode.lightning.base import AnyModule

from ..configuration.settings import ArtifactSettings
from ..configuration.targets import build
from ..reports.page import is_page, write_report
from ..reports.table import print_results
from ..run.data import data_for, tell_reading
from ..run.folder import RunFolder
from ..run.results import Results
from ..run.stored_record import read_record
from .artifact_loading import open_artifact


def run(config: DictConfig) -> None:
    evaluate(ArtifactSettings.of(config))


def evaluate(settings: ArtifactSettings) -> Json:
    if settings.data["test"] is None:
        raise InputError("`tensorcode evaluate` needs data.test=FILE")
    folder = Path(settings.output_dir).expanduser()
    _require_own_files(folder)
    data = data_for(settings, Manifest.read(find_artifact(settings.artifact)).extras)
    told = tell_reading(data)
    artifact, tool, _ = open_artifact(settings)
    module: AnyModule = build(settings.module, "module", tool)
    module.to(tool.device).eval().use(data)
    tell_reading(data, told)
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


def _require_own_files(folder: Path) -> None:
    """Only the results of an earlier `evaluate` are replaced."""
    if folder.is_file():
        raise InputError(f"output_dir {folder} is a file; name a folder")
    report, record = folder / "report.html", folder / RECORD
    is_ours = False
    with suppress(TensorCodeError):
        stored = read_record(record)
        is_ours = "artifact" in stored and "training" not in stored
    if (folder / MANIFEST).exists() or RunFolder(str(folder)).is_claimed():
        raise InputError(
            f"{folder} holds a model or a run with its own record; choose another output_dir"
        )
    is_ours = is_ours and (not report.exists() or is_page(report))
    if not is_ours and (taken := [path for path in (record, report) if path.exists()]):
        raise InputError(
            f"{taken[0]} is not from `tensorcode evaluate` and would be overwritten; "
            "choose another output_dir"
        )
