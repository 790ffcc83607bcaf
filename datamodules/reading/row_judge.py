"""Leaving out the rows that another column speaks against, or puts in another split."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from .columns import KEEP, name_key
from .paths import leaves
from .request import split_named
from .rows import LeftOut, Row
from .schema import Schema
from .verdicts import Verdicts

_MOST_REMEMBERED = 1_000
_TRAIN_FLAGS = ("train", "istrain", "trainable")
_SPLIT_COLUMNS = ("split", "set", "subset", "partition", "datasplit", "datasetsplit", "splitname")


class RowJudge:
    def __init__(
        self, schema: Schema, verdicts: Verdicts, split: str, rows: Callable[[], Iterator[Row]]
    ) -> None:
        self._schema, self._verdicts, self._split, self._rows = schema, verdicts, split, rows
        self._certain = {KEEP, *_TRAIN_FLAGS, *("label", "ktotag") * self._schema.wanted.imitates}
        self._split_column: str | None = None
        self._known: set[str] = set()
        self._results: dict[tuple[Any, ...], str | None] = {}
        self._read = {name_key(step) for steps in self._schema.paths().values() for step in steps}
        self.names: list[str] = []
        self.watch(self._schema.names)

    def watch(self, names: Iterable[str]) -> None:
        for name in (name for name in names if name not in self._known):
            self._known.add(name)
            if self._is_suspect(name) and len(self.names) < _MOST_REMEMBERED:
                self.names.append(name)

    def _is_suspect(self, name: str) -> bool:
        schema, key = self._schema, name_key(name)
        is_read = name in schema.held or name in schema.label_columns
        if is_read or (key in _TRAIN_FLAGS and self._split != "train"):
            return False
        if key in _SPLIT_COLUMNS and not schema.is_unwanted(name):
            values = {str(row.fields.get(name) or "").strip() for row in self._rows()} - {""}
            if len(values) > 1 and any(map(split_named, values)):
                self._split_column = name
                self._verdicts.plan.choose(
                    f"{name!r} names each row's split; only this one is read."
                )
                self._verdicts.obeyed.add(name)
                return True
        usual = schema.wanted.usual_field(name)
        is_chosen = key == name_key(schema.wanted.chosen.get(KEEP) or "")
        if usual and not is_chosen and not (usual == "target" and schema.wanted.imitates):
            return False  # a rival of a column that is read, such as a label's number
        return self._verdicts.may_judge(name, schema.cells(name))

    def __call__(self, fields: dict[str, Any]) -> None:
        cells = tuple(map(fields.get, self.names))
        try:
            reason = self._results[cells]
        except TypeError:  # nested values
            reason = self._reason(fields)
        except KeyError:
            if len(self._results) > _MOST_REMEMBERED:
                self._results.clear()
            reason = self._results[cells] = self._reason(fields)
        if reason:
            raise LeftOut(reason)

    def _reason(self, fields: dict[str, Any]) -> str | None:
        if self._split_column and split_named(fields.get(self._split_column)) != self._split:
            return "of another split"
        cells = (cell for name in self.names for cell in leaves(name, fields.get(name)))
        unread = (cell for cell in cells if not self._is_read(cell[0]))
        name = self._verdicts.against(unread, self._certain)
        return name and f"that {name!r} speaks against"

    def _is_read(self, path: str) -> bool:
        return bool(self._read) and self._read.issuperset(map(name_key, path.split(".")))
