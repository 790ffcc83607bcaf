"""A row's label, from a text, a number, a list, a one-hot vector or an object of scores."""

import json
import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from tensorcode import checks
from tensorcode.errors import InputError

from ..reading import FileReading, LeftOut, is_blank, read_value
from ..reading.plan import Plan, blank_reason

_WHOLE_NUMBER = re.compile(r"(-?(?:0|[1-9][0-9]*))\.0+")
_MOST_REMEMBERED = 10_000


def read_label(value: Any, column: str) -> str:
    if isinstance(value, bool | int | float):
        return json.dumps(checks.plain(value, column))
    # One accented letter has two spellings in Unicode, which no reader could tell apart.
    return unicodedata.normalize("NFC", checks.text(value, column).strip())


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


class LabelReader:
    """For the files of one source. Of two spellings of a number, the first stands for both."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._spellings: dict[str, str] = {}

    def of_file(self, file: FileReading) -> Callable[[Any], str | None]:
        """What gives a cell's label; None for a faulty one where labels are not needed."""
        column, known = file.column("target") or "target", dict[str, str]()
        one_hot = False
        with suppress(InputError):  # the row is named when its turn comes
            values = [read_value(cell, column) for cell in file.cells("target")]
            one_hot = all(map(_is_one_hot, values)) and len(set(map(len, values))) == 1
        if one_hot and not file.is_ours:
            self._plan.note(f"{column!r} is one-hot: each label is the place of the 1, from 0.")

        def label_of(cell: Any) -> str | None:
            if type(cell) is str and cell in known:
                return known[cell]
            try:
                label = self._single(labels_in(cell, column, one_hot=one_hot), column)
            except InputError:
                if file.source.in_step or (not file.labelled and is_blank(cell)):
                    return None
                raise
            if type(cell) is str and len(known) < _MOST_REMEMBERED:
                known[cell] = label
                if cell.lstrip().startswith(("[", "{")) and label != read_label(cell, column):
                    self._plan.choose(
                        f"A list or an object in {column!r} is read as its one label."
                    )
            return label

        return label_of

    def _single(self, labels: list[str], column: str) -> str:
        if not labels:
            raise LeftOut(blank_reason(column))
        if len(labels) > 1:
            raise InputError(f"{column} holds several labels, {labels!r:.100}; a row may have one")
        if not labels[0][-1].isdigit():
            return labels[0]
        label = self._spellings.setdefault(label_key(labels[0]), labels[0])
        if label != labels[0]:
            self._plan.choose("Labels that differ as 1 and 1.0 do are taken for one.")
        return label
