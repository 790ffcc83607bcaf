"""`report.html`: one file that opens offline. It has no scripts, and all text in it is escaped."""

import base64
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from tensorcode.checks import Json
from tensorcode.files import write_text
from tensorcode.lightning.contract import Details
from tensorcode.networks.batches import Array

from .charts import Chart, Mark, Series, interval_chart, line_chart
from .table import ResultsTable, results_table, table_caption

History = Sequence[Mapping[str, float]]
_SHOWN_CLASSES = 10
_RELIABILITY_BINS = 10
_OF_A_LABEL = ("precision", "recall", "f1")


@cache
def _templates() -> Environment:
    return Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def is_page(path: Path) -> bool:
    """Whether a file starts as our pages do."""
    template = Path(__file__).with_name("templates") / "page.jinja"
    head = template.read_bytes().partition(b"<title>")[0]
    with path.open("rb") as file:
        return file.read(len(head)) == head


def write_page(path: Path, template: str, **values: Any) -> None:
    write_text(path, _templates().get_template(f"{template}.jinja").render(values))


def write_report(path: Path, record: Json, details: Details, history: History) -> None:
    write_page(
        path,
        "run",
        record=record,
        table=results_table(record),
        caption=table_caption(record),
        comparison=_comparison(record),
        curves=_curves(record, history),
        reliability=details.reliability and _reliability(*details.reliability),
        confusion=details.confusion and _confusion(*details.confusion),
        coverage=_coverage(record.get("abstention")),
        labels=_worst_labels(record.get("by_label", {})),
        pairs=[list(one.values()) for one in record.get("confusions", [])[:_SHOWN_CLASSES]],
        mistakes=details.mistakes and _mistakes(details.mistakes),
        pictures=[(base64.b64encode(png).decode(), caption) for png, caption in details.pictures],
    )


def _comparison(record: Json) -> Chart | None:
    metric, split = record["main_metric"], record["compared_on"]

    def mark(section: str, row: str, name: str, style: str) -> Mark:
        interval = record["intervals"][section][row][metric]
        return Mark(name, record[section][row][metric], interval, style)

    others = [
        mark(section, row, f"{title}: {row}", style)
        for section, title, style in (
            ("baselines", "baseline", "quiet"),
            ("ablations", "ablation", "second"),
        )
        for row, values in record[section].items()
        if metric in values
    ]
    return interval_chart([mark("metrics", split, "model", "main"), *others])


def _curves(record: Json, history: History) -> dict[str, Chart]:
    def points(name: str) -> list[tuple[float, float]]:
        return [(row["step"], row[name]) for row in history if name in row]

    metric = record["main_metric"]
    validation = points(f"val/{metric}")
    kept = [point for point in validation if point[0] == record["training"]["best_step"]]
    main = [Series("validation", validation, dots=True), Series("kept", kept, "good", dots=True)]
    training = Series("training", points("train/loss"), "second")
    charts = {
        f"Validation {metric}": main,
        "Loss": [training, Series("validation", points("val/loss"), dots=True)],
        "Learning rate": [Series("", points("lr"), "quiet")],
    }
    return {title: chart for title, lines in charts.items() if (chart := line_chart(lines, "step"))}


def _coverage(abstention: Json | None) -> Chart | None:
    points = [(one["coverage"], one["precision"]) for one in (abstention or {}).get("curve", ())]
    return line_chart([Series("", points, dots=True)], "coverage", whole_x=False)


def _worst_labels(labels: Mapping[str, Json]) -> list[list[str]]:
    met = ((name, found) for name, found in labels.items() if found["rows"])
    return [
        [name, *("" if found[k] is None else f"{found[k]:.3g}" for k in _OF_A_LABEL), found["rows"]]
        for name, found in sorted(met, key=lambda pair: pair[1]["f1"])[:_SHOWN_CLASSES]
    ]


def _mistakes(mistakes: Sequence[Mapping[str, str]]) -> ResultsTable:
    header = [name for name in mistakes[0] if any(row[name] for row in mistakes)]
    return ResultsTable(header, [[row[name] for name in header] for row in mistakes])


def _reliability(confidence: Array, correct: Array) -> Chart | None:
    """Bins hold equal numbers of rows, so that every point is as sure as the others."""
    count = int(np.clip(len(confidence) // 20, 1, _RELIABILITY_BINS))
    bins = np.array_split(np.argsort(confidence), count)
    points = [(float(confidence[rows].mean()), float(correct[rows].mean())) for rows in bins]
    lines = [Series("calibrated", [(0, 0), (1, 1)], "quiet"), Series("model", points, dots=True)]
    return line_chart(lines, "confidence", whole_x=False)


def _confusion(truths: Sequence[str], choices: Sequence[str]) -> Json | None:
    """Of many classes, those of the commonest mix-ups. None if the ids hardly ever repeat."""
    totals, counts = Counter(truths), Counter(zip(truths, choices, strict=True))
    classes = dict.fromkeys([*truths, *choices])
    if len(totals) > max(_SHOWN_CLASSES, len(truths) / 3):
        return None
    mixed_up = [name for pair, _ in counts.most_common() if pair[0] != pair[1] for name in pair]
    shown = list(dict.fromkeys([*mixed_up, *classes]))[:_SHOWN_CLASSES]
    shown = sorted(shown) if len(shown) == len(classes) else shown
    rows = [(truth, totals[truth], [counts[truth, choice] for choice in shown]) for truth in shown]
    return {"rows": rows, "classes": len(classes)}
