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
from .rows import TEXT, Row
from .streams import check_expansion, open_seekable
from .tables import SAMPLE_ROWS, Cells, find_header, named_rows, width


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


def _header(path: Path, sheet: Any, request: Request) -> tuple[int, Cells]:
    """The number of rows up to the end of the header, and its names; none in an empty sheet."""
    filled = ((n, cells) for n, (_, cells) in enumerate(_grid(path, sheet), 1) if cells)
    if not (sample := dict(islice(filled, SAMPLE_ROWS))):
        return 0, []
    index, header = find_header(list(sample.values()), request)
    return (list(sample)[index] if index >= 0 else 0), header


def _tables(path: Path, workbook: Any, request: Request) -> Iterator[Row]:
    """A sheet holds data if it is visible and names two fields, or as many as any other."""
    headers = {sheet.title: _header(path, sheet, request) for sheet in workbook.worksheets}
    filled = [title for title, (_, header) in headers.items() if header]
    named = {
        title: len(request.wanted.named(headers[title][1]).difference(BOOKKEEPING))
        for title in filled
        if workbook[title].sheet_state == "visible"
    }
    enough = min(max(named.values(), default=0), 2)
    for title in request.sheets(path, [t for t in named if named[t] >= enough], filled):
        skipped, header = headers[title]
        if len(header) == 1 and request.is_text(header[0]):
            skipped, header = 0, [TEXT]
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
