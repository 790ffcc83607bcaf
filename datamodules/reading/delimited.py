"""CSV, TSV and text files, with every cell as written."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from tensorcode.errors import InputError
from tensorcode.limits import MAX_RECORD_BYTES

from .columns import TEXT, Columns, Row
from .streams import lines, too_large
from .tables import SAMPLE_ROWS, Cells, header_index, named_rows

# Stands in as the separator of a file with one column, whose commas are text.
_NO_SEPARATOR = "\x1f"
_QUOTED = re.compile(r'"(?:[^"]|"")*+"')

csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_BYTES))


class _Reading(NamedTuple):
    """How the top of a file looks under one separator."""

    separator: str
    header: Cells
    skipped: int
    """The lines up to the end of the header."""
    named: int
    even: bool

    def merit(self) -> tuple[int, bool, bool, int, int]:
        whole = self.separator == _NO_SEPARATOR
        return self.named, self.even, len(self.header) > 1, -self.skipped, len(self.header) + whole


def _reading(path: Path, separator: str, wanted: Columns) -> _Reading | None:
    reader = csv.reader(lines(path), delimiter=separator, skipinitialspace=True)
    sample, ends = [], []
    with suppress(csv.Error):  # The full read reports it, with its line.
        for cells in islice((cells for cells in reader if "".join(cells).strip()), SAMPLE_ROWS):
            sample.append(cells)
            ends.append(reader.line_num)
    if not sample:
        return None
    index = header_index(sample, wanted)
    header, table = sample[index], sample[index:]
    even = sum(len(cells) == len(header) for cells in table) > 0.6 * len(sample)
    named = wanted.count(header)
    return _Reading(separator, header, ends[index], named, even or (named > 0 and len(header) > 1))


def _has_stray_quotes(path: Path, reading: _Reading) -> bool:
    """Whether each line is one whole row of a TSV file in which a quote is just a character."""
    stray = False
    for line in islice(lines(path), reading.skipped, None):
        if line.count("\t") != len(reading.header) - 1 and line.strip():
            return False
        if not stray and '"' in line:
            cells = line.rstrip("\r\n").split("\t")
            stray = any('"' in cell and not _QUOTED.fullmatch(cell) for cell in cells)
    return stray


def _dialect(path: Path, reading: _Reading) -> dict[str, Any]:
    separator = reading.separator
    if separator in ("\t", _NO_SEPARATOR) and _has_stray_quotes(path, reading):
        return {"delimiter": separator, "quoting": csv.QUOTE_NONE}
    header_line = next(islice(lines(path), max(reading.skipped - 1, 0), None))
    return {"delimiter": separator, "skipinitialspace": f"{separator} " in header_line}


def _body(path: Path, reading: _Reading) -> Iterator[tuple[str, Cells]]:
    rest = islice(lines(path), reading.skipped, None)
    reader = csv.reader(rest, strict=True, **_dialect(path, reading))
    prefix, line = f"{path}, line ", reading.skipped + 1
    try:
        for cells in reader:
            yield f"{prefix}{line}", cells
            line = reading.skipped + reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise too_large(f"{prefix}{line}") from None
        raise InputError(
            f"{prefix}{line}: a quoted cell does not end properly ({error}). "
            'Put quotes around the whole cell, and write each quote inside it as ""'
        ) from None


def _best_reading(path: Path, wanted: Columns) -> _Reading | None:
    readings = (_reading(path, separator, wanted) for separator in (*",;\t|", _NO_SEPARATOR))
    return max(filter(None, readings), key=_Reading.merit, default=None)


def delimited_rows(path: Path, wanted: Columns) -> Iterator[Row]:
    reading = _best_reading(path, wanted)
    if reading is None:
        return
    if len(reading.header) == 1 and not reading.named and " " in reading.header[0].strip():
        reading = reading._replace(header=[TEXT], skipped=0)
    yield from named_rows(reading.header, _body(path, reading))


def text_rows(path: Path, wanted: Columns) -> Iterator[Row]:
    """A table if it has tabs or a header that we know, and otherwise one text a line."""
    reading = _best_reading(path, wanted)
    if reading and (
        reading.named >= min(len(reading.header), 2)
        or (reading.separator == "\t" and reading.even and len(reading.header) > 1)
    ):
        yield from named_rows(reading.header, _body(path, reading))
        return
    for number, line in enumerate(lines(path), 1):
        if line.strip():
            yield Row({TEXT: line.rstrip("\r\n")}, f"{path}, line {number}", False)
