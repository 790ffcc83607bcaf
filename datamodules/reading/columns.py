"""Rows, and which of a user's columns holds which of our fields."""

import re
import reprlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from tensorcode import checks
from tensorcode.errors import InputError

# The column of a list of texts that has no header.
TEXT = "text"


class Row(NamedTuple):
    fields: dict[str, Any]
    place: str
    typed: bool
    """False where every cell is text as written: CSV, TSV and spreadsheets."""
    names: tuple[str, ...] = ()
    """The columns as the file names them, where `fields` has renamed some."""


def _key(name: str) -> str:
    """A name without the case, spaces and separators that people vary."""
    return re.sub(r"[\s_\-\ufeff]+", "", name).casefold()


class Columns:
    """The fields that a layout reads, each with its usual other names.

    `mapping` is the user's `data.columns`: {our field: their column}, or None to ignore a field.
    Where several columns could hold a field, its own name wins, then the first `preferred` one.
    """

    def __init__(
        self,
        aliases: Mapping[str, Sequence[str]],
        mapping: Mapping[str, Any] | None = None,
        preferred: Sequence[str] = (),
    ) -> None:
        self._preferred = preferred
        self._fields = {_key(name): field for field, names in aliases.items() for name in names}
        self._fields |= {_key(field): field for field in aliases}
        self._chosen = dict(self._oriented(*pair) for pair in (mapping or {}).items())
        self._chosen_fields = {_key(name): field for field, name in self._chosen.items() if name}

    def _oriented(self, left: object, right: object) -> tuple[str, str | None]:
        """(our field, their column) from a pair in either order. Aliases stand for fields."""
        first, second = str(left), None if right is None else str(right)
        fields = set(self._fields.values())
        if first not in fields and second in fields:
            return str(second), first
        if _key(first) in self._fields:
            return self._fields[_key(first)], second
        if second is not None and _key(second) in self._fields:
            return self._fields[_key(second)], first
        raise checks.unknown_names("data.columns fields", [first], fields)

    def _field(self, name: str) -> str | None:
        key = _key(name)
        field = self._fields.get(key)
        return self._chosen_fields.get(key, None if field in self._chosen else field)

    def count(self, names: Iterable[str]) -> int:
        """How many fields a possible header names."""
        return len({self._field(name) for name in set(names) if len(name) < 200} - {None})

    def matched(self, names: Collection[str]) -> dict[str, str]:
        """{our field: their column}."""
        rivals: dict[str, list[str]] = {}
        for name in names:
            if field := self._field(name):
                rivals.setdefault(field, []).append(name)
        return {field: self._best(field, found) for field, found in rivals.items()}

    def _best(self, field: str, names: list[str]) -> str:
        own = self._chosen.get(field) or field
        if own in names:
            return own
        choices = ([n for n in names if _key(n) == _key(x)] for x in (own, *self._preferred))
        best = next(filter(None, choices), names)
        if len(best) > 1:
            raise InputError(
                f"the columns {best} could each hold the {field}. "
                f"Choose one with data.columns.{field}=COLUMN"
            )
        return best[0]

    def renamed(self, names: Collection[str]) -> list[str | None]:
        """Each new name; None for a column that would pass for a field that it is not."""
        fields = {name: field for field, name in self.matched(names).items()}
        taken = {*fields.values(), *self._chosen}
        return [fields.get(name, None if name in taken else name) for name in names]

    def absent(self, names: Collection[str]) -> list[str]:
        """The fields that the user mapped to a column that is not there."""
        matched = self.matched(names)
        return [field for field, name in self._chosen.items() if name and field not in matched]

    def require(self, row: Row, *fields: str) -> None:
        """Refuse a row that lacks one of `fields`, with the override that supplies it."""
        for field in fields:
            if field not in row.fields:
                raise InputError(f"{row.place}: {self.missing(field, row.names or row.fields)}")

    def missing(self, field: str, names: Iterable[str]) -> str:
        shorten = reprlib.Repr()
        shorten.maxlist, shorten.maxstring = 40, 60
        wanted = self._chosen.get(field) or field
        return (
            f"no column {wanted!r} among {shorten.repr(list(names))}. "
            f"Name the column that holds the {field} with data.columns.{field}=COLUMN, "
            "or check that `tool` fits this file"
        )
