"""An ablation's results as JSON, Markdown, `report.html` and a table in the terminal."""

import json
from collections.abc import Iterator
from pathlib import Path

from tensorcode.checks import Json
from tensorcode.files import write_json, write_text

from .card import as_text, markdown_table
from .charts import Mark, interval_chart
from .comparison import FULL
from .page import write_page
from .table import ResultsTable, print_table

STUDY = "ablation.json"


def write_ablation_report(folder: Path, study: Json) -> None:
    table, notes = _table(study), list(_notes(study))
    write_json(folder / STUDY, study)
    header, *rows = ([as_text(cell) for cell in row] for row in (table.header, *table.rows))
    bullets = "".join(f"\n- {as_text(note)}" for note in notes)
    write_text(folder / "ablation.md", f"{markdown_table(header, rows)}\n{bullets}\n")
    charts = {
        "differences": interval_chart(list(_differences(study)), reference=0.0),
        "results": interval_chart(list(_results(study))),
    }
    write_page(folder / "report.html", "ablation", study=study, table=table, notes=notes, **charts)
    print()
    print_table(*table)
    print(*notes, f"Report: {folder / 'report.html'}", sep="\n")


def _overrides(changes: Json, place: str = "") -> Iterator[str]:
    for name, value in changes.items():
        if isinstance(value, dict):
            yield from _overrides(value, f"{place}{name}.")
        elif name != "export":
            yield f"{place}{name}={value if isinstance(value, str) else json.dumps(value)}"


def _number(value: float | None, form: str) -> str:
    return "" if value is None else format(value, form)


def _table(study: Json) -> ResultsTable:
    header = ["arm", "change", "seeds", f"{study['split']} {study['metric']}", "std"]
    rows = [
        [
            name,
            " ".join(_overrides(arm["changes"])),
            str(len(arm["by_seed"])),
            _number(arm["mean"], ".4g"),
            _number(arm["std"], ".2g"),
            _number(arm.get("difference"), "+.3g"),
            "{:+.3g} to {:+.3g}".format(*arm["interval"]) if arm.get("interval") else "",
            arm.get("verdict", ""),
        ]
        for name, arm in study["arms"].items()
    ]
    return ResultsTable([*header, "difference", "95% interval", "verdict"], rows)


def _notes(study: Json) -> Iterator[str]:
    better = "Lower" if study["lower_is_better"] else "Higher"
    yield (
        f"{better} is better. A difference is the arm minus the full model on the same seed, and "
        "a verdict is on the arm's change: if taking a part away hurts, that part helps."
    )
    yield (
        f"Intervals allow for the choice of seeds and of the {study['data']['rows']:,} "
        f"{study['split']} rows, but not for the number of arms. No clear effect does not mean "
        "no effect: the interval says how large one could be."
    )
    if study["split"] == "val":
        yield "Checkpoints were chosen on these rows. Give data.test for an unbiased comparison."
    for name, arm in study["arms"].items():
        if name == FULL or arm["difference"] is None:
            continue
        if arm["identical"]:
            yield f"{name} gave exactly the full model's results: its change does nothing here."
        elif arm["interval"] is None:
            yield f"{name} has no interval: that takes two seeds, and results that differ."
        elif "rows" not in arm["interval_over"]:
            yield f"{name} cannot be compared row by row, so its interval allows for seeds only."
    for job in study["failed"]:
        yield f"Failed and left out: {' '.join(_overrides(job))}."
    yield from study["warnings"]


def _differences(study: Json) -> Iterator[Mark]:
    for name, arm in study["arms"].items():
        if arm.get("difference") is not None:
            style = {"helps": "good", "hurts": "bad"}.get(arm["verdict"], "quiet")
            yield Mark(name, arm["difference"], arm["interval"] or (), style)


def _results(study: Json) -> Iterator[Mark]:
    for name, arm in study["arms"].items():
        if arm["mean"] is not None:
            style = "main" if name == FULL else "second"
            yield Mark(name, arm["mean"], (), style, list(arm["by_seed"].values()))
