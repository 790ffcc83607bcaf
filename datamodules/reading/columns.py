"""The fields that a layout reads, and the names under which users' files have them."""

import copy
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, Self

from tensorcode import checks

from .rows import Unclear

#: As a field of `data.columns`, it names the column whose verdict on each row is obeyed.
KEEP = "keep"
#: The fields that say nothing about what a table is for.
BOOKKEEPING = ("source", "group", "weight", "id")


@lru_cache(maxsize=4096)
def name_key(name: str) -> str:
    """A name without the case, spaces and separators that people vary."""
    return re.sub(r"[\s_\-\ufeff]+", "", name).casefold()


def is_among(name: str, names: Iterable[str]) -> bool:
    return name_key(name) in map(name_key, names)


class Columns:
    """`aliases` has each field with its usual other names.

    `mapping` is the user's `data.columns`: {our field: their column}, or None to ignore a field.
    Of several columns for one field, that one wins which `outranks` all the others. A field's own
    name outranks every alias unless it is listed there. `imitates` says that each row is taught as
    a good example, so that any score or flag beside it may be a verdict.
    """

    def __init__(
        self,
        aliases: Mapping[str, Sequence[str]],
        mapping: Mapping[str, Any] | None = None,
        outranks: Mapping[str, Sequence[str]] | None = None,
        *,
        imitates: bool = False,
    ) -> None:
        self.imitates = imitates
        self._usual = {name_key(name): field for field, names in aliases.items() for name in names}
        self._usual |= {name_key(field): field for field in aliases}
        self.fields = {*aliases, KEEP}
        ranks = {**aliases, **(outranks or {})}
        self._outranks = {name_key(name): set(map(name_key, ranks[name])) for name in ranks}
        self.given = dict(self._oriented(*pair) for pair in (mapping or {}).items())
        self._choose(self.given)

    def _choose(self, chosen: dict[str, str | None]) -> None:
        self.chosen = chosen
        self._chosen_fields = {
            name_key(name): field for field, name in chosen.items() if name and field != KEEP
        }

    def _oriented(self, left: object, right: object) -> tuple[str, str | None]:
        """(our field, their column) from a pair in either order. Aliases stand for fields."""
        first, second = str(left), None if right is None else str(right)
        if first in self.fields:
            return first, second
        if second in self.fields:
            return str(second), first
        if field := self.usual_field(first):
            return field, second
        if second is not None and (field := self.usual_field(second)):
            return field, first
        raise checks.unknown_names("data.columns fields", [first], self.fields)

    def following(self, stored: Mapping[str, str | None]) -> Self:
        """With an artifact's mapping, where the user's does not say otherwise."""
        taken = {name_key(name) for name in self.given.values() if name}
        kept = {
            f: n for f, n in stored.items() if f in self.fields and name_key(n or "") not in taken
        }
        followed = copy.copy(self)
        followed._choose(kept | self.given)
        return followed

    def usual_field(self, name: str) -> str | None:
        return self._usual.get(name_key(name))

    def field(self, name: str) -> str | None:
        """The field that a column could hold."""
        usual = self.usual_field(name)
        return self._chosen_fields.get(name_key(name), None if usual in self.chosen else usual)

    def named(self, names: Iterable[str]) -> set[str]:
        """The fields that a possible header names."""
        found = (self.field(n) or self.usual_field(n) for n in set(names) if len(n) < 200)
        return set(filter(None, found))

    def count(self, names: Iterable[str]) -> int:
        return len(self.named(names))

    def best(self, field: str, rivals: Collection[str], same: Callable[[str, str], bool]) -> str:
        """The column that holds the field. `same` tells whether two have the same cells."""
        for name in sorted(rivals, key=lambda name: name != (self.chosen.get(field) or field)):
            beaten = self._outranks.get(name_key(name), ())
            others = (other for other in rivals if other != name)
            if name == self.chosen.get(field) or all(
                name_key(other) in beaten or same(name, other) for other in others
            ):
                return name
        raise self.rivalry(field, rivals)

    def rivalry(self, field: str, rivals: Collection[str]) -> Unclear:
        second = next((f for f in ("evidence", "context") if f in self.fields), None)
        both = f", and to read another beside it, data.columns.{second}=COLUMN"
        return Unclear(
            f"the columns {list(rivals)} could each hold the {field}. "
            f"Choose one with data.columns.{field}=COLUMN"
            f"{both if second and field in ('question', 'input') else ''}"
        )
