"""A row's labels, from a text, a number, a list, an object of scores or one-hot columns."""

import json
import re
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from tensorcode import checks
from tensorcode.errors import InputError
from tensorcode.text.spreadsheet import unguarded

from ..reading import FileReading, LeftOut, Row, Unclear, is_blank, read_value
from ..reading.columns import is_among
from ..reading.plan import Plan, blank_reason
from ..reading.verdicts import truth

_WHOLE_NUMBER = re.compile(r"(-?(?:0|[1-9][0-9]*))\.0+")
_MOST_REMEMBERED = 10_000
#: The field of a one-hot column, in the plan.
ONE_HOT = "a label"
#: One label, or a list of none or several.
Target = str | list[str]


def read_label(value: Any, column: str) -> str:
    if isinstance(value, bool | int | float):
        return json.dumps(checks.plain(value, column))
    # One accented letter has two spellings in Unicode, which no reader could tell apart.
    return unicodedata.normalize("NFC", unguarded(checks.text(value, column)).strip())


def label_key(label: str) -> str:
    """Equal for `1` and `1.0`, which is what pandas makes of it beside a missing value."""
    return match[1] if label.endswith("0") and (match := _WHOLE_NUMBER.fullmatch(label)) else label


def labels_in(cell: Any, column: str, *, one_hot: bool = False) -> list[str]:
    value = read_value(cell, column)
    if one_hot and _is_one_hot(value):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        if not all(score in (0, 1) for score in value.values()):
            raise checks.refusal(column, "a label, or an object of labels with 0 or 1 each", cell)
        value = [label for label, score in value.items() if score]
    if not isinstance(value, list):
        return [] if is_blank(value) else [read_label(value, column)]
    inner = (labels_in(item, column) if type(item) is list else [item] for item in value)
    found = (read_label(item, column) for some in inner for item in some if not is_blank(item))
    return list(dict.fromkeys(found))


def _is_one_hot(value: Any) -> bool:
    return type(value) is list and len(value) > 1 and all(item in (0, 1) for item in value)


@dataclass(frozen=True)
class LabelLayout:
    separator: str | None = None
    #: One-hot columns that the user has named, and those that an artifact was trained on.
    columns: Sequence[str] = ()
    earlier_columns: Sequence[str] = ()


class LabelReader:
    """For the files of one source. Of two spellings of a number, the first stands for both."""

    def __init__(self, plan: Plan, layout: LabelLayout | None = None) -> None:
        """Without a layout, a row may have only one label."""
        self._plan, self._layout, self._takes_several = plan, layout or LabelLayout(), bool(layout)
        self._spellings: dict[str, str] = {}

    def one_hot_columns(self, file: FileReading) -> list[str]:
        """Those that are named, or else the yes-or-no columns of a file without a label."""
        schema, named = file.schema, self._layout.columns
        if not (file.labelled and file.sample) or (not named and file.column("target")):
            return []
        if missing := [name for name in named if not is_among(name, schema.names)]:
            raise Unclear(f"{file.sample[0].place}: no column {missing[0]!r} holds a label")
        found = [n for n in schema.names if is_among(n, named or self._layout.earlier_columns)]
        if not found and "target" not in schema.wanted.given:
            found = _flag_columns(file)
        schema.pass_over(*schema.rivals("target"))
        schema.label_columns = found
        schema.also_read |= dict.fromkeys(found, ONE_HOT)
        return found

    def of_columns(self, columns: list[str]) -> Callable[[Row], Target]:
        def labels_of(row: Row) -> Target:
            cells = {name: row.fields.get(name) for name in columns}
            if all(map(is_blank, cells.values())):
                raise LeftOut(blank_reason(columns[0]))
            for name, cell in cells.items():
                # A blank stands for 0 only where no 0 is written out.
                if _flag(cell) is None and (
                    False in map(_flag, cells.values()) or not is_blank(cell)
                ):
                    raise checks.refusal(name, "0 or 1", cell)
            return _target([read_label(name, name) for name in columns if _flag(cells[name])])

        return labels_of

    def of_file(self, file: FileReading) -> Callable[[Any], Any]:
        """What gives a cell's `Target`; None for faulty ones where labels are not needed."""
        column, known = file.column("target") or "target", dict[str, Target]()
        one_hot, may_have_none = False, False
        with suppress(InputError):  # the row is named when its turn comes
            values = [read_value(cell, column) for cell in file.cells("target")]
            one_hot = all(map(_is_one_hot, values)) and len(set(map(len, values))) == 1
            may_have_none = any(len(labels_in(v, column, one_hot=one_hot)) > 1 for v in values)
        if one_hot and not file.is_ours:
            self._plan.note(f"{column!r} is one-hot: each label is the place of the 1, from 0.")

        def labels_of(cell: Any) -> Target | None:
            if type(cell) is str and cell in known:
                return known[cell]
            try:
                labels = self._parted(labels_in(cell, column, one_hot=one_hot))
                if not labels and (is_blank(cell) or not may_have_none):
                    raise LeftOut(blank_reason(column))
                if len(labels) != 1 and not self._takes_several:
                    raise InputError(f"{column} holds {labels!r:.100}; a row must have one label")
            except InputError:
                if file.source.in_step or (not file.labelled and is_blank(cell)):
                    return None
                raise
            target = _target(list(map(self._spelt, labels)))
            if type(cell) is str and len(known) < _MOST_REMEMBERED:
                known[cell] = target
                if cell.lstrip().startswith(("[", "{")) and target != read_label(cell, column):
                    self._plan.choose(f"A list or an object in {column!r} is read as its labels.")
            return target

        return labels_of

    def _parted(self, labels: list[str]) -> list[str]:
        if not (separator := self._layout.separator):
            return labels
        return [part.strip() for label in labels for part in label.split(separator) if part.strip()]

    def _spelt(self, label: str) -> str:
        if not label[-1].isdigit():
            return label
        first = self._spellings.setdefault(label_key(label), label)
        if first != label:
            self._plan.choose("Labels that differ as 1 and 1.0 do are taken for one.")
        return first


def _target(labels: list[str]) -> Target:
    distinct = sorted(set(labels))
    return distinct[0] if len(distinct) == 1 else distinct


def _flag(cell: Any) -> bool | None:
    with suppress(TypeError, ValueError, OverflowError):
        return {0.0: False, 1.0: True}.get(float(cell))
    return truth(cell)


def _flag_columns(file: FileReading) -> list[str]:
    """None if another column, with a few values of its own, could as well hold the label."""
    schema = file.schema
    free = (name for name in schema.names if name not in schema.held)
    cells = {
        name: [str(cell) for cell in schema.cells(name) if not is_blank(cell)]
        for name in free
        if not schema.is_unwanted(name)
    }
    # A column with an odd cell still counts, so that the cell is named and no label vanishes.
    flags = [n for n, some in cells.items() if [*map(_flag, some)].count(None) < len(some) / 3]
    rivals = [n for n in cells if n not in flags and 1 < len(set(cells[n])) <= len(cells[n]) / 2]
    return flags if len(flags) > 1 and not rivals else []
