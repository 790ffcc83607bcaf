"""Rows from the shapes that tables take in JSON: objects, texts, arrays, and objects of those."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from tensorcode import checks
from tensorcode.errors import InputError

from .columns import BOOKKEEPING
from .request import Request, split_named
from .rows import TEXT, Row

_WRAPPERS = ("data", "rows", "records", "items", "examples", "results", "samples", "dataset")


def element_rows(
    values: Iterable[tuple[str, Any]], request: Request, header: Sequence[str] = ()
) -> Iterator[Row]:
    """From (place, value). Arrays take their names from `data.header`, or from the first."""
    header, is_first = header or request.options.header, True
    for place, value in values:
        if type(value) is dict:
            yield Row(value, place, True)
        elif type(value) is str:
            yield Row({TEXT: value}, place, True)
        elif type(value) is list and is_first and _is_header(value, request):
            header = value
        elif type(value) is list and is_first and not header:
            raise InputError(
                f"{place}: the rows are arrays, whose cells have no names. "
                "Give these in order, as in data.header=[text,label]"
            )
        elif type(value) is list and header:
            fault = InputError(f"{len(value)} cells under a header of {len(header)}")
            fields = {name: cell for name, cell in zip(header, value, strict=False) if name}
            yield Row(fields, place, True, fault=None if len(value) == len(header) else fault)
        elif isinstance(value, InputError):
            yield Row({}, place, True, fault=value)
        else:
            yield Row({}, place, True, fault=checks.refusal("a record", "an object", value))
        is_first = False


def _is_header(cells: list[Any], request: Request) -> bool:
    are_names = all(type(cell) is str for cell in cells)
    return are_names and (tuple(cells) == request.options.header or request.wanted.count(cells) > 1)


def object_rows(path: Path, place: str, whole: dict[str, Any], request: Request) -> Iterator[Row]:
    """A file that is one object: lists of rows under its keys, columns, or just one record."""
    lists = [key for key, value in whole.items() if type(value) is list and value]
    usual = [key for key in lists if split_named(key) or key.lower() in _WRAPPERS]
    is_record = request.wanted.named(whole).difference(BOOKKEEPING)
    if request.options.sheet in lists or (usual and not is_record):
        columns = whole.get("columns")  # as pandas writes with orient="split"
        header = list(map(str, columns)) if type(columns) is list else ()
        for key in request.sheets(path, usual, lists):
            values = ((f"{path}, {key}[{n}]", value) for n, value in enumerate(whole[key]))
            yield from element_rows(values, request, header)
    elif cells := _columns(whole):
        for number, row in enumerate(zip(*cells, strict=True), 1):
            yield Row(dict(zip(whole, row, strict=True)), f"{path}, row {number}", True)
    else:
        yield Row(whole, place, True)


def _columns(whole: dict[str, Any]) -> list[list[Any]]:
    """The cells of a table that is stored by column, as pandas does by default; else nothing."""
    values = list(whole.values())
    if all(type(v) is dict and list(v) == list(values[0]) for v in values):
        return [list(v.values()) for v in values] if values and "0" in values[0] else []
    if not all(type(v) is list and v and len(v) == len(values[0]) for v in values):
        return []
    return values if any(type(v[0]) is str for v in values) else []
