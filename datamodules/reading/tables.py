"""Grids of text cells: finding the header under a title, and naming each row's cells."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest

from tensorcode.errors import InputError

from .columns import Columns, Row

# How many rows are searched for the header.
SAMPLE_ROWS = 50

Cells = list[str]


def width(cells: Cells) -> int:
    """The number of cells up to the last that is not blank."""
    return next((i for i in range(len(cells), 0, -1) if cells[i - 1].strip()), 0)


def header_index(sample: Sequence[Cells], wanted: Columns) -> int:
    """The row that names most fields, or else the first that is filled like the rest."""
    filled = [sum(bool(cell.strip()) for cell in cells) for cells in sample]
    counts = [wanted.count(cells) for cells in sample]
    named = counts.index(max(counts))
    # A single known name could be a data cell, such as the label "question".
    if counts[named] > 1 or (counts[named] and max(filled[:named], default=0) < filled[named]):
        return named
    usual = max(Counter(filter(None, filled)).most_common(1), default=(0, 0))[0]
    return next(i for i, count in enumerate(filled) if count >= min(usual, 2))


def named_rows(header: Cells, body: Iterable[tuple[str, Cells]]) -> Iterator[Row]:
    """Rows from (place, cells), less the blank ones and repeats of the header."""
    names = [cell.strip() for cell in header[: width(header)]]
    repeated = [name for name, count in Counter(names).items() if name and count > 1]
    for place, cells in body:
        if not "".join(cells).strip() or (cells == header and len(names) > 1):
            continue
        if repeated:
            raise InputError(f"{place}: the header names {repeated[0]!r} twice. Rename one")
        if len(cells) > len(names) and width(cells) > len(names):
            raise InputError(
                f"{place}: {width(cells)} cells under a header of {len(names)}. "
                "Put quotes around any text that holds the separator"
            )
        fields = dict(zip_longest(names, cells, fillvalue=""))
        fields.pop("", None)
        yield Row(fields, place, False)
