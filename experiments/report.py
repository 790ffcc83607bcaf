"""`report.html`: one file that opens offline."""

from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path

from tensorcode.checks import Json
from tensorcode.files import write_text
from tensorcode.lightning.contract import Details

from .results_table import results_table


def write_report(
    path: Path, record: Json, details: Details, history: Sequence[Mapping[str, float]]
) -> None:
    header, rows = results_table(record)
    lines = ("".join(f"<td>{escape(cell)}</td>" for cell in row) for row in (header, *rows))
    write_text(path, f"<!doctype html><table><tr>{'<tr>'.join(lines)}</table>")
