"""Excel workbooks, with every cell as the text that it shows."""

import datetime
import warnings
import zipfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from tensorcode.errors import InputError

from .columns import Columns, Row
from .streams import check_expansion, open_seekable
from .tables import SAMPLE_ROWS, Cells, header_index, named_rows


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
        if "".join(cells).strip():
            yield f"{path}, sheet {sheet.title!r}, row {number}", cells


def _table(path: Path, workbook: Any, wanted: Columns) -> Iterator[Row]:
    """The rows of the one visible sheet whose header names most fields."""
    tables = []
    for sheet in workbook.worksheets:
        sample = [cells for _, cells in islice(_grid(path, sheet), SAMPLE_ROWS)]
        if sample and sheet.sheet_state == "visible":
            index = header_index(sample, wanted)
            tables.append((wanted.count(sample[index]), sheet, index, sample[index]))
    if not tables:
        return
    named, sheet, index, header = max(tables, key=lambda table: table[0])
    rivals = [other.title for count, other, *_ in tables if count == named]
    if named and len(rivals) > 1:
        raise InputError(f"{path}: the sheets {rivals} all hold data. Save each as its own file")
    yield from named_rows(header, islice(_grid(path, sheet), index + 1, None))


def spreadsheet_rows(path: Path, wanted: Columns) -> Iterator[Row]:
    import openpyxl

    with open_seekable(path) as file:
        try:
            unpacked = sum(entry.file_size for entry in zipfile.ZipFile(file).infolist())
            check_expansion(path, path.stat().st_size, unpacked)
            with warnings.catch_warnings(action="ignore"):  # They are about styles.
                workbook = openpyxl.load_workbook(file, read_only=True, data_only=True)
            yield from _table(path, workbook, wanted)
        except InputError:
            raise
        except Exception as error:  # openpyxl lets the errors of its zip and XML parsers through.
            raise InputError(f"{path} is not a readable .xlsx workbook ({error})") from None
