"""The files that commands write, as JSON lines or tables, and what they must not replace."""

import csv
import json
import os
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

from tensorcode.artifacts.manifest import CARD, MANIFEST, RECORD, WEIGHTS
from tensorcode.checks import Json
from tensorcode.errors import InputError, TensorCodeError
from tensorcode.files import replacing
from tensorcode.lightning.contract import InputRows
from tensorcode.text.spreadsheet import guarded

from ..reports.page import is_page
from ..run.folder import RunFolder

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_UNWRITTEN = (".xlsx", ".xls", ".parquet", ".gz")


def checked_output(name: str | None, inputs: InputRows) -> Path | None:
    if not name:
        return None
    output = Path(name).expanduser()
    if output.is_dir() or name.endswith(os.sep):
        raise InputError(f"output {name} is a folder; name a file, such as {output / 'out.jsonl'}")
    if output.suffix.lower() in _UNWRITTEN:
        raise InputError(f"output {name} cannot be written; name a .jsonl, .csv or .tsv file")
    if output.is_file() and any(map(output.samefile, inputs.files)):
        raise InputError(f"output {output} is the input file; choose another")
    if any(folder.resolve() in output.resolve().parents for folder in inputs.folders):
        raise InputError(f"output {output} lies inside the input folder; choose another place")
    if output.name in (MANIFEST, WEIGHTS, CARD, RECORD) and output.with_name(MANIFEST).exists():
        raise InputError(f"output {output} is part of an artifact; choose another")
    return output


def is_table(output: Path | None) -> bool:
    return output is not None and output.suffix.lower() in _SEPARATORS


def write_rows(
    output: Path | None, rows: Iterable[Json], *, for_spreadsheets: bool = False
) -> None:
    with _opened(output) as file:
        if output and is_table(output):
            # Excel takes a file without the mark for another encoding.
            rows = list(rows) if for_spreadsheets else rows
            if for_spreadsheets and not json.dumps(rows, ensure_ascii=False).isascii():
                file.write("\ufeff")
            _write_table(file, rows, _SEPARATORS[output.suffix.lower()])
        else:
            file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


@contextmanager
def _opened(output: Path | None) -> Iterator[TextIO]:
    """A file is replaced only once it is complete; a pipe or a device is written to."""
    if output is None:
        yield sys.stdout
    elif output.exists() and not output.is_file():
        with output.open("w", encoding="utf-8") as file:
            yield file
    else:
        with replacing(output) as path, path.open("w", encoding="utf-8", newline="") as file:
            yield file


def _write_table(file: TextIO, rows: Iterable[Json], separator: str) -> None:
    # The header needs every row's keys, so the rows wait on disk.
    names: Json = {}
    with tempfile.TemporaryFile("w+", encoding="utf-8") as waiting:
        for row in rows:
            names |= dict.fromkeys(row)
            waiting.write(json.dumps(row) + "\n")
        waiting.seek(0)
        header = sorted(names, key=lambda name: (name != "id", name == "error"))
        writer = csv.writer(file, delimiter=separator)
        writer.writerow(map(_cell, header))
        writer.writerows([_cell(row.get(n)) for n in header] for row in map(json.loads, waiting))


def _cell(value: Any) -> str:
    if value is None or isinstance(value, str):
        return guarded(value or "")
    return json.dumps(value, ensure_ascii=False)


def require_own_files(
    folder: Path, name: str, command: str, is_own: Callable[[Path], bool]
) -> None:
    """A command's record and report replace only those of an earlier call of that command."""
    if folder.is_file():
        raise InputError(f"output_dir {folder} is a file; name a folder")
    if (folder / MANIFEST).exists() or RunFolder(str(folder)).is_claimed():
        raise InputError(
            f"{folder} holds a model or a run with its own record; choose another output_dir"
        )
    report, record, is_ours = folder / "report.html", folder / name, False
    with suppress(TensorCodeError):
        is_ours = is_own(record) and (not report.exists() or is_page(report))
    if not is_ours and (taken := [path for path in (record, report) if path.exists()]):
        raise InputError(
            f"{taken[0]} is not from `tensorcode {command}` and would be overwritten; "
            "choose another output_dir"
        )
