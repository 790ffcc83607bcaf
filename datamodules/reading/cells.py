"""Numbers and nested values that were written as text."""

import ast
import json
import re
import warnings
from collections.abc import Iterable
from typing import Any

from tensorcode import checks
from tensorcode.errors import InputError


def _spelling(mark: str, other: str) -> re.Pattern[str]:
    grouped = (
        rf"[1-9]\d{{0,2}}(?:[{other}'’ \u00a0\u202f]\d{{2,3}})*[{other}'’ \u00a0\u202f]\d{{3}}"
    )
    return re.compile(rf"([-+−]?)({grouped}|\d*)(?:[{mark}](\d*))?([eE][-+]?\d+)?\s?(%?)")


_SPELLINGS = {".": _spelling(".", ","), ",": _spelling(",", ".")}
_PLAIN = re.compile(r"-?[0-9]{1,99}(\.[0-9]+)?")
_LONGEST_NUMBER = 400
# What makes NumPy's printed arrays no Python literals: their wrappers, and gaps for commas.
# A string need not close, or each quote in an unclosed one would start another search to the end.
_NUMPY = re.compile(
    r"""(?P<text>'(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?)"""
    r"|(?P<wrapper>\b(?:array|np\.\w+)(?=\()|,\s*+dtype=[^(),]*+)"
    r"""|(?<=[\w'"\]}).])\s++(?=[-\w'"\[{])"""
)


def is_blank(value: object) -> bool:
    if isinstance(value, str):
        return not value or value.isspace()
    return value is None or (isinstance(value, float) and value != value)  # pandas writes NaN


def _readings(cell: str) -> dict[str, float]:
    """The cell's value under each decimal mark that it can be read with."""
    readings = {}
    for mark, spelling in _SPELLINGS.items():
        match = len(cell) <= _LONGEST_NUMBER and spelling.fullmatch(cell.strip())
        if match and (match[2] or match[3]):
            sign, whole, fraction, exponent, percent = match.groups("")
            digits = "".join(filter(str.isdecimal, whole))
            value = float(f"{sign.replace('−', '-')}{digits}.{fraction}{exponent}")
            readings[mark] = value / 100 if percent else value
    return readings


def decimal_mark(cells: Iterable[object]) -> str | None:
    """The decimal mark of a column, if the cells that can be read in only one way agree."""
    marks: set[str] = set()
    for cell in cells:
        is_news = isinstance(cell, str) and any(m in cell and m not in marks for m in ".,")
        if is_news and len(found := _readings(str(cell))) == 1:
            marks.update(found)
    return marks.pop() if len(marks) == 1 else None


def read_number(value: object, field: str, mark: str | None = None) -> float:
    """A finite number, also from text such as `0,5`, `1.234,5` or `12%`.

    `1,234` is refused unless `mark`, the column's decimal mark, says what it means.
    """
    if not isinstance(value, str):
        return checks.number(value, field)
    if mark != "," and _PLAIN.fullmatch(value):
        return float(value)
    readings = _readings(value)
    if not readings:
        raise checks.refusal(field, "a number", value)
    if mark is None and "," in value and len(readings) > 1:
        raise InputError(
            f"{field} {value!r} could be {readings[',']:g} or {readings['.']:g}. "
            "Write it with a decimal point and no thousands separator"
        )
    return checks.number(readings.get(mark or ".", next(iter(readings.values()))), field)


def read_value(value: Any, field: str) -> Any:
    """A list or an object, also from a cell that holds one as JSON or as pandas writes it.

    Anything else is unchanged.
    """
    if not isinstance(value, str) or not value.lstrip().startswith(("[", "{")):
        return value
    try:
        parsed = json.loads(value)
    except (ValueError, RecursionError):
        parsed = python_literal(value)
    return value if parsed is None else checks.plain(parsed, field)


def python_literal(cell: str) -> list[Any] | dict[Any, Any] | None:
    """Parsed and never run."""
    if not cell.rstrip().endswith(("]", "}")):
        return None
    source = _NUMPY.sub(lambda m: m["text"] or ("" if m["wrapper"] else ","), cell.strip())
    try:
        with warnings.catch_warnings(action="ignore"):  # They are about escapes in strings.
            parsed = ast.literal_eval(source)
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return None
    return parsed if isinstance(parsed, list | dict) and parsed != [...] else None
