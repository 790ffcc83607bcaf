"""Excel workbooks, with every cell as the text that it shows."""

import datetime
import warnings
import zipfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from tensorcode.errors import InputError

from .columns import BOOKKEEPING
from .request import Request
from .rows import Row
from .streams import check_expansion, open_seekable
from .tables import SAMPLE_ROWS, Cells, find_header, named_rows, settled, width


def _shown(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int) and set(cell.number_format) == {"0"}:
        return str(value).zfill(len(cell.number_format))
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    return str(value)


def _grid(path: Path, sheet: Any) -> Iterator[tuple[str, Cells]]:
    sheet.reset_dimensions()  # Some programs store a wrong size, which would cut rows off.
    for number, row in enumerate(sheet.iter_rows(), 1):
        cells = [_shown(cell) for cell in row]
        yield f"{path}, sheet {sheet.title!r}, row {number}", cells[: width(cells)]


def _tables(path: Path, workbook: Any, request: Request) -> Iterator[Row]:
    """A sheet holds data if it is visible and names two fields, or as many as any other."""
    samples = {}
    for sheet in workbook.worksheets:
        filled = ((n, cells) for n, (_, cells) in enumerate(_grid(path, sheet), 1) if cells)
        if sample := dict(islice(filled, SAMPLE_ROWS)):
            samples[sheet.title] = sample
    tops = {title: find_header(list(rows.values()), request) for title, rows in samples.items()}
    named = {
        title: len(request.wanted.named(top.header).difference(BOOKKEEPING))
        for title, top in tops.items()
        if workbook[title].sheet_state == "visible"
    }
    enough = min(max(named.values(), default=0), 2)
    for title in request.sheets(path, [t for t in named if named[t] >= enough], list(tops)):
        _, row, header = settled(tops[title], request, f"{path}, sheet {title!r}")
        skipped = list(samples[title])[row] if row >= 0 else 0
        body = islice(_grid(path, workbook[title]), skipped, None)
        yield from named_rows(header, body, lines_are_rows=True)


def spreadsheet_rows(path: Path, request: Request) -> Iterator[Row]:
    import openpyxl

    with open_seekable(path) as file:
        try:
            unpacked = sum(entry.file_size for entry in zipfile.ZipFile(file).infolist())
            check_expansion(path, path.stat().st_size, unpacked)
            with warnings.catch_warnings(action="ignore"):  # They are about styles.
                workbook = openpyxl.load_workbook(file, read_only=True, data_only=True)
            yield from _tables(path, workbook, request)
        except InputError:
            raise
        except Exception as error:  # openpyxl lets the errors of its zip and XML parsers through.
            raise InputError(f"{path} is not a readable .xlsx workbook ({error})") from None
