"""`tensorcode evaluate`: measure any artifact on labelled data."""

from pathlib import Path

from omegaconf import DictConfig

from tensorcode.artifacts.manifest import RECORD, WEIGHTS
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.files import file_sha256, write_json

from ..configuration.settings import ArtifactSettings
from ..reports.page import write_report
from ..reports.table import print_results
from ..run.gates import enforce_gates
from ..run.results import Results
from ..run.stored_record import read_record
from .artifact_loading import ready_to_evaluate
from .output_files import require_own_files


def run(config: DictConfig) -> None:
    evaluate(ArtifactSettings.of(config))


def evaluate(settings: ArtifactSettings) -> Json:
    if settings.data["test"] is None:
        raise InputError("`tensorcode evaluate` needs data.test=FILE")
    folder = Path(settings.output_dir).expanduser()
    require_own_files(folder, RECORD, "evaluate", _is_evaluation)
    artifact, module = ready_to_evaluate(settings)
    results = Results.of(module)
    record = results.record(module, settings.job)
    record["artifact"] = {"sha256": file_sha256(artifact / WEIGHTS)}
    record["gates"] = settings.gates
    write_json(folder / RECORD, record)
    write_report(
        folder / "report.html", record, module.details(results.splits["test"].rows, "test"), []
    )
    print_results(record)
    print(f"Record: {folder / RECORD}")
    enforce_gates(settings.gates, record, "test")
    return record


def _is_evaluation(path: Path) -> bool:
    stored = read_record(path)
    return "artifact" in stored and "training" not in stored
