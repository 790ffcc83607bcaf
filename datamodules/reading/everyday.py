"""Telling a `weight` or `group` that is meant for training from a parcel's, or an A/B test's."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from tensorcode.errors import InputError

from .cells import is_blank, read_number
from .rows import Unclear

_WIDEST_WEIGHTS = 10  # the largest over the smallest above 0
_FEWEST_GROUPS = 5


def why_no_weight(name: str, cells: Iterable[Any]) -> str | None:
    distinct, numbers = {str(cell) for cell in cells if not is_blank(cell)}, []
    for cell in distinct:
        with suppress(InputError):
            numbers.append(read_number(cell, name, "," if "," in cell else "."))
    if len(numbers) < len(distinct) / 2:
        return "it does not hold numbers"
    positive = [number for number in numbers if number > 0]
    if not positive or max(positive) <= _WIDEST_WEIGHTS * min(positive):
        return None
    spread = f"its largest value is over {_WIDEST_WEIGHTS} times its smallest"
    if name == "weight":  # spelt as in our records, it may well have been written for us
        raise unclear_weight(name, spread)
    return spread


def unclear_weight(name: str, doubt: str) -> Unclear:
    return Unclear(
        f"{name!r} may be each record's share of the loss or an everyday weight: {doubt}. "
        f"Set data.columns.weight={name} to scale the loss by it, or data.columns.weight=null"
    )


def why_no_group(name: str, cells: Iterable[Any]) -> str | None:
    distinct, rows = set(), 0
    for cell in cells:
        if not is_blank(cell):
            distinct.add(str(cell))
            rows += 1
        if len(distinct) == _FEWEST_GROUPS:
            return None
    has_few = rows > 2 * len(distinct)
    return f"it has fewer than {_FEWEST_GROUPS} values, too few to cut by" if has_few else None


DOUBTS = {"weight": why_no_weight, "group": why_no_group}
