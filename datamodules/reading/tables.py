"""Grids of text cells: finding the header under a title, and naming each row's cells."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

from tensorcode.errors import InputError

from .columns import KEEP, Columns, is_among, name_key
from .request import Request
from .rows import TEXT, Gap, Row

# How many rows are searched for the header.
SAMPLE_ROWS = 50
_TITLE_ROWS = 6

Cells = list[str]


class Top(NamedTuple):
    """The first rows that are not blank, and which of them is the header; -1 for none."""

    sample: Sequence[Cells]
    row: int
    header: Cells


class _Missing(str):
    pass


#: The blank in each cell that a short row lacks. Tell it from a written blank with `is`.
MISSING = _Missing()


def width(cells: Cells) -> int:
    """The number of cells up to the last that is not blank."""
    return next((i for i in range(len(cells), 0, -1) if cells[i - 1].strip()), 0)


def find_header(sample: Sequence[Cells], request: Request) -> Top:
    """`data.header` stands in for a header that the file lacks, or completes one."""
    index, given = _header_index(sample, request.wanted), list(request.options.header)
    own = sample[index][: width(sample[index])]
    if given and list(map(name_key, own)) == list(map(name_key, given[: len(own)])):
        return Top(sample, index, given)
    if given and request.wanted.count(own) < min(len(own), 2):
        return Top(sample, -1, given)
    return Top(sample, index, sample[index])


def settled(top: Top, request: Request, place: object) -> Top:
    """A single column has a header only if its first cell is a name that we know."""
    (sample, row, header), wanted = top, request.wanted
    if row > 0:
        request.plan.note(f"The rows above the header are passed over as a title: {row}.")
    if len(header) > 1 or request.options.header or wanted.count(header):
        return top
    if wanted.fields == {KEEP} and " " not in header[0].strip():  # no names are known at all
        return top
    sure = (TEXT, *wanted.fields, *filter(None, wanted.chosen.values()))
    if name := next((cells[0] for cells in sample[:_TITLE_ROWS] if is_among(cells[0], sure)), None):
        raise InputError(
            f"{place}: {name!r} may be a header under a title, or a text like the rest. Remove the "
            f"title, or read every row with data.header=[{TEXT}]"
        )
    request.plan.note("The first row names no known column, so it is a text like the rest.")
    return Top(sample, -1, [TEXT])


def _header_index(sample: Sequence[Cells], wanted: Columns) -> int:
    """The row that names most fields, or else the first that is filled like the rest."""
    filled = [sum(bool(cell.strip()) for cell in cells) for cells in sample]
    counts = [wanted.count(cells) for cells in sample]
    named = counts.index(max(counts))
    # A single known name could be a data cell, such as the label "question".
    if counts[named] > 1 or (counts[named] and max(filled[:named], default=0) < filled[named]):
        return named
    usual = max(Counter(filter(None, filled)).most_common(1), default=(0, 0))[0]
    return next(i for i, count in enumerate(filled) if count >= min(usual, 2))


def named_rows(
    header: Cells, body: Iterable[tuple[str, Cells | InputError]], *, lines_are_rows: bool
) -> Iterator[Row]:
    """Rows from (place, cells). With `lines_are_rows`, an empty line between rows is a gap."""
    names = [cell.strip() for cell in header[: width(header)]]
    repeated = [name for name, count in Counter(names).items() if name and count > 1]
    count, is_fully_named = len(names), all(names)
    empty: list[str] = []
    for place, cells in body:
        if type(cells) is list and (not cells or (len(cells) == 1 and cells[0].isspace())):
            empty += [place] * lines_are_rows
            continue
        if empty:
            yield from (Row({}, line, False, fault=Gap("the row is blank")) for line in empty)
            empty = []
        if repeated:
            raise InputError(f"{place}: the header names {repeated[0]!r} twice. Rename one")
        if isinstance(cells, InputError):
            yield Row({}, place, False, fault=cells)
        elif not "".join(cells).strip():
            yield Row({}, place, False, fault=Gap("the row is blank"))
        elif cells == header and count > 1:
            yield Row({}, place, False, fault=Gap("the row repeats the header"))
        elif len(cells) == count and is_fully_named:
            yield Row(dict(zip(names, cells)), place, False)  # noqa: B905 (the keyword is slow)
        else:
            fields = dict(zip_longest(names, cells[:count], fillvalue=MISSING))
            fields.pop("", None)
            is_wide = len(cells) > count and width(cells) > count
            yield Row(fields, place, False, (), _too_wide(cells, count) if is_wide else None)


def _too_wide(cells: Cells, count: int) -> InputError:
    return InputError(
        f"{width(cells)} cells under a header of {count}. If the header lacks names, give them all "
        "with data.header=[NAME,...]; if a text holds the separator, put quotes around it"
    )
