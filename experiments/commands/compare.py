"""`tensorcode compare`: two artifacts on the same rows, with a verdict."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from omegaconf import DictConfig

from tensorcode.artifacts.manifest import WEIGHTS
from tensorcode.checks import Json
from tensorcode.errors import InputError, RunError
from tensorcode.files import file_sha256, read_json, write_json
from tensorcode.lightning.base import AnyModule
from tensorcode.lightning.contract import Evaluation, Example
from tensorcode.lightning.metrics import values_of
from tensorcode.networks.batches import Array

from ..configuration.settings import ArtifactSettings, CompareSettings
from ..reports.page import write_page
from ..reports.paired import WORSE, gains, paired_change
from ..reports.table import print_table
from .artifact_loading import ready_to_evaluate
from .output_files import require_own_files

RECORD, FORMAT = "comparison.json", "tensorcode.comparison"
_IN_THE_REPORT, _ON_SCREEN = 50, 5
_ANSWERS = ("selected_ids", "selected_id", "reply", "text", "label")
_HEADER = ["row", "input", "target", "baseline", "candidate"]


@dataclass
class _Side:
    folder: Path
    module: AnyModule
    evaluation: Evaluation
    scores: Array

    def answers(self, records: list[Example], rows: Array) -> list[str]:
        """What it said, or for a tool without one answer, its score on the row."""
        results = self.module.predict_records(self.module.tool, records) if records else []
        found = [next((one[key] for key in _ANSWERS if key in one), None) for one in results]
        scores = [f"{score:.3g}" for score in self.scores[rows]]
        return [_short(a) if a is not None else s for a, s in zip(found, scores, strict=True)]


def run(config: DictConfig) -> None:
    settings = CompareSettings.of(config)
    record = compare(settings)
    if record["verdict"] == WORSE:
        raise RunError("the candidate is clearly worse than the baseline")


def compare(settings: CompareSettings) -> Json:
    if settings.data["test"] is None:
        raise InputError("`tensorcode compare` needs data.test=FILE")
    folder = Path(settings.output_dir).expanduser()
    require_own_files(folder, RECORD, "compare", lambda path: FORMAT in str(read_json(path)))
    sides = {name: _side(settings, getattr(settings, name)) for name in ("baseline", "candidate")}
    old, new = sides.values()
    metric = new.module.monitor
    if old.module.monitor != metric or len(old.scores) != len(new.scores):
        raise InputError(
            f"the baseline is measured by {old.module.monitor} on {len(old.scores):,} rows, and "
            f"the candidate by {metric} on {len(new.scores):,}, so they cannot be paired"
        )
    changes = gains(metric, old.scores, new.scores)
    order = np.argsort(-np.abs(changes), kind="stable")
    rows = {"fixed": order[changes[order] > 0], "broken": order[changes[order] < 0]}
    record = {"format": FORMAT, "format_version": 1, "job": settings.job, "metric": metric}
    record |= paired_change(metric, old.scores, new.scores) | {
        "metrics": {name: values_of(side.evaluation.metrics) for name, side in sides.items()},
        "weights": {name: file_sha256(side.folder / WEIGHTS) for name, side in sides.items()},
        "data": new.module.data.describe()["test"],
        **{f"{kind}_rows": sorted((found + 1).tolist()) for kind, found in rows.items()},
    }
    examples = {kind: _examples(old, new, found[:_IN_THE_REPORT]) for kind, found in rows.items()}
    table, finding = _metrics_table(record), _finding(record)
    write_json(folder / RECORD, record)
    values = {"record": record, "table": table, "finding": finding, "examples": examples}
    write_page(folder / "report.html", "comparison", header=_HEADER, **values)
    print_table(*table)
    for kind, listed in examples.items():
        if listed:
            print(f"\n{kind.capitalize()}:")
            print_table(_HEADER, [[f"{cell:.40}" for cell in row] for row in listed[:_ON_SCREEN]])
    print(f"\n{finding}\nReport: {folder / 'report.html'}")
    return record


def _side(settings: CompareSettings, artifact: str) -> _Side:
    folder, module = ready_to_evaluate(ArtifactSettings.of(settings.plain | {"artifact": artifact}))
    (evaluation,) = module.evaluate("test")
    if (scores := module.row_scores(evaluation.rows, "test")) is None:
        raise InputError(f"tool={settings.job} gives no result for each row to compare")
    return _Side(folder, module, evaluation, np.asarray(scores, np.float64))


def _examples(old: _Side, new: _Side, rows: Array) -> list[list[str]]:
    data = new.module.data
    if len(new.scores) != data.describe()["test"]["rows"]:  # as when turns are scored
        both = zip(rows, old.scores[rows], new.scores[rows], strict=True)
        return [[f"{row + 1}", "", "", f"{a:.3g}", f"{b:.3g}"] for row, a, b in both]
    records = list(data.records("test", rows.tolist()))
    answers = zip(records, old.answers(records, rows), new.answers(records, rows), strict=True)
    return [
        [r.place.rpartition(", ")[2], _short(*r.inputs.values()), _short(r.target), before, after]
        for r, before, after in answers
    ]


def _short(*values: Any) -> str:
    texts = (v if isinstance(v, str) else json.dumps(v, ensure_ascii=False) for v in values)
    return "".join(c if c.isprintable() else " " for c in " ".join(texts)[:400])


def _metrics_table(record: Json) -> tuple[list[str], list[list[str]]]:
    old, new = record["metrics"].values()
    names = sorted((name for name in new if name in old), key=record["metric"].__ne__)
    rows = [[side, *(f"{v[name]:.4g}" for name in names)] for side, v in record["metrics"].items()]
    return ["", *names], rows


def _finding(record: Json) -> str:
    bounds = " (95% interval {:+.3g} to {:+.3g})".format(*b) if (b := record["interval"]) else ""
    return (
        f"Verdict: {record['verdict']}. On {record['rows']:,} rows, the candidate changes "
        f"{record['metric']} by {record['difference']:+.4g}{bounds}: {record['fixed']:,} rows are "
        f"fixed and {record['broken']:,} broken."
    )
