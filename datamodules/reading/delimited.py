"""CSV, TSV and text files, with every cell as written."""

import csv
import re
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from tensorcode.errors import InputError
from tensorcode.limits import MAX_RECORD_BYTES

from .request import Request
from .rows import TEXT, Row
from .streams import lines, too_large
from .tables import SAMPLE_ROWS, Cells, Top, find_header, named_rows, settled, width

# Stands in as the separator of a file with one column, whose commas are text.
_NO_SEPARATOR = "\x1f"
_QUOTED = re.compile(r'"(?:[^"]|"")*+"')

csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_BYTES))


class _Reading(NamedTuple):
    """How the top of a file looks under one separator."""

    lines: Callable[[], Iterator[str]]
    separator: str
    top: Top
    ends: list[int]
    """The line on which each row of the top ends."""
    named: int
    even: bool
    divides: bool

    @property
    def header(self) -> Cells:
        return self.top.header

    @property
    def skipped(self) -> int:
        """The lines up to the end of the header."""
        return self.ends[self.top.row] if self.top.row >= 0 else 0

    def merit(self) -> tuple[int, bool, bool, int, int]:
        whole = self.separator == _NO_SEPARATOR
        return self.named, self.even, self.divides, -self.skipped, len(self.header) + whole


def _reading(path: Path, separator: str, request: Request) -> _Reading | None:
    text = partial(lines, path, request.options.encoding)
    reader = csv.reader(text(), delimiter=separator, skipinitialspace=True)
    sample, ends = [], []
    with suppress(csv.Error):  # The full read reports it, with its line.
        for cells in islice((cells for cells in reader if "".join(cells).strip()), SAMPLE_ROWS):
            sample.append(cells)
            ends.append(reader.line_num)
    if not sample:
        return None
    _, row, header = top = find_header(sample, request)
    table = sample[max(row, 0) :]
    even = sum(len(cells) == len(header) for cells in table) > 0.6 * len(sample)
    named = request.wanted.count(header) if row >= 0 else 0
    divides = len(header) > 1 and len(table[0]) > 1
    return _Reading(text, separator, top, ends, named, even or (named > 0 and divides), divides)


def _has_stray_quotes(reading: _Reading) -> bool:
    """Whether each line is one whole row of a TSV file in which a quote is just a character."""
    stray = False
    for line in islice(reading.lines(), reading.skipped, None):
        if line.count("\t") != len(reading.header) - 1 and line.strip():
            return False
        if not stray and '"' in line:
            cells = line.rstrip("\r\n").split("\t")
            stray = any('"' in cell and not _QUOTED.fullmatch(cell) for cell in cells)
    return stray


def _is_well_quoted(reading: _Reading) -> bool:
    """In a single column, the halves of a cell with a line break look like whole rows."""
    with suppress(csv.Error):
        deque(csv.reader(reading.lines(), delimiter=reading.separator, strict=True), maxlen=0)
        return True
    return False


def _dialect(reading: _Reading) -> dict[str, Any]:
    separator = reading.separator
    may_be_bare = separator == "\t" or (separator == _NO_SEPARATOR and not _is_well_quoted(reading))
    if may_be_bare and _has_stray_quotes(reading):
        return {"delimiter": separator, "quoting": csv.QUOTE_NONE}
    header_line = next(islice(reading.lines(), max(reading.skipped - 1, 0), None))
    spaced = reading.skipped > 0 and f"{separator} " in header_line
    return {"delimiter": separator, "skipinitialspace": spaced}


def _body(path: Path, reading: _Reading) -> Iterator[tuple[str, Cells | InputError]]:
    rest = islice(reading.lines(), reading.skipped, None)
    reader = csv.reader(rest, strict=True, **_dialect(reading))
    prefix, line = f"{path}, line ", reading.skipped + 1
    while True:
        try:
            for cells in reader:
                yield f"{prefix}{line}", cells
                line = reading.skipped + reader.line_num + 1
            return
        except csv.Error as error:
            if "field limit" in str(error):
                raise too_large(f"{prefix}{line}") from None
            fault = (
                f"a quoted cell does not end properly ({error}). "
                'Put quotes around the whole cell, and write each quote inside it as ""'
            )
            if reading.skipped + reader.line_num > line:  # it has swallowed further rows
                raise InputError(f"{prefix}{line}: {fault}") from None
        yield f"{prefix}{line}", InputError(fault)
        line += 1


def _best_reading(path: Path, request: Request) -> _Reading | None:
    readings = (_reading(path, separator, request) for separator in (*",;\t|", _NO_SEPARATOR))
    return max(filter(None, readings), key=_Reading.merit, default=None)


def _table(path: Path, reading: _Reading, request: Request) -> Iterator[Row]:
    reading = reading._replace(top=settled(reading.top, request, path))
    # As in a spreadsheet, which writes an empty cell of a single column as an empty line.
    single = width(reading.header) == 1
    return named_rows(reading.header, _body(path, reading), lines_are_rows=single)


def delimited_rows(path: Path, request: Request) -> Iterator[Row]:
    reading = _best_reading(path, request)
    return _table(path, reading, request) if reading else iter(())


def text_rows(path: Path, request: Request) -> Iterator[Row]:
    """A table if it has tabs or a header that we know, and otherwise one text a line."""
    reading = _best_reading(path, request)
    if reading and _is_table(reading, request):
        return _table(path, reading, request)
    texts = (line.rstrip("\r\n") for line in lines(path, request.options.encoding))
    body = ((f"{path}, line {n}", [text] if text else []) for n, text in enumerate(texts, 1))
    return named_rows([TEXT], body, lines_are_rows=True)


def _is_table(reading: _Reading, request: Request) -> bool:
    tabbed = reading.separator == "\t" and reading.even and reading.divides
    return bool(request.options.header) or tabbed or reading.named >= min(len(reading.header), 2)


def has_header(path: Path, request: Request) -> bool:
    """Whether a text file is a table, whatever tabs a document may hold."""
    reading = _best_reading(path, request)
    return bool(reading and reading.even and (reading.named > 1 or request.options.header))
