"""JSON lines, JSON arrays and single JSON objects, read one value at a time."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from tensorcode import checks
from tensorcode.errors import InputError
from tensorcode.limits import MAX_JSON_FILE_BYTES, MAX_NESTING, MAX_RECORD_BYTES

from .columns import TEXT, Columns, Row
from .streams import open_text, too_large

_CHUNK = 2**18
# A value that the end of a chunk cuts short, other than in a string, fails this close to that end.
_LONGEST_TOKEN = 16
_next_symbol = re.compile(r"[^ \t\r\n\ufeff]").search
_decode = json.JSONDecoder().raw_decode


def _too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_NESTING + 1):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) in (dict, list)
        ]
        if not level:
            return False
    return True


class _Cursor:
    """A position in JSON text of which only a window is in memory."""

    def __init__(self, path: Path, file: IO[str]) -> None:
        self._name, self._file = str(path), file
        self._text, self._at, self._line = "", 0, 1

    @property
    def place(self) -> str:
        return f"{self._name}, line {self._line}"

    def _extend(self) -> bool:
        # Doubling keeps the repeated attempts at one long value linear.
        more = self._file.read(max(_CHUNK, len(self._text) - self._at))
        self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)

    def _move(self, end: int) -> None:
        self._line += self._text.count("\n", self._at, end)
        self._at = end

    def peek(self) -> str:
        """The next character that is not white space; empty at the end of the file."""
        while not (match := _next_symbol(self._text, self._at)):
            self._move(len(self._text))
            if not self._extend():
                return ""
        self._move(match.start())
        return match[0]

    def take(self, symbol: str) -> bool:
        found = self.peek() == symbol
        self._at += found
        return found

    def _value(self, limit: int) -> tuple[Any, int]:
        while True:
            try:
                return _decode(self._text, self._at)
            except json.JSONDecodeError as error:
                near_end = len(self._text) - error.pos < _LONGEST_TOKEN
                cut_short = near_end or error.msg.startswith("Unterminated")
                if cut_short and len(self._text) - self._at > limit:
                    raise too_large(self.place, limit) from None
                if not (cut_short and self._extend()):
                    raise self._invalid(error) from None
            except RecursionError:
                raise self._nested() from None
            except ValueError:
                raise InputError(f"{self.place}: a number has too many digits") from None

    def _invalid(self, error: json.JSONDecodeError) -> InputError:
        problem = error.msg.removesuffix(" at").removesuffix(" starting")
        near = error.doc[max(error.pos - 30, 0) : error.pos + 15]
        return InputError(f"{self.place}: not valid JSON ({problem} near {near!r})")

    def _nested(self) -> InputError:
        return InputError(f"{self.place}: the record is nested more than {MAX_NESTING} levels deep")

    def row(self, limit: int = MAX_RECORD_BYTES) -> Row:
        value, end = self._value(limit)
        place, text, start = self.place, self._text, self._at
        if end - start > limit:
            raise too_large(place, limit)
        if type(value) is str:
            value = {TEXT: value}
        elif type(value) is not dict:
            raise checks.refusal(f"{place}: a record", "an object", value)
        brackets = text.count("[", start, end) + text.count("{", start, end)
        if brackets > MAX_NESTING and _too_deep(value):
            raise self._nested()
        self._move(end)
        return Row(value, place, True)

    def elements(self) -> Iterator[Row]:
        """The rest of an array."""
        while not self.take("]"):
            yield self.row()
            if not self.take(",") and self.peek() != "]":
                raise InputError(f"{self.place}: not valid JSON (Expecting ',' or ']')")


def json_rows(path: Path, wanted: Columns) -> Iterator[Row]:
    with open_text(path) as file:
        cursor = _Cursor(path, file)
        if cursor.take("["):
            yield from cursor.elements()
        elif cursor.peek() and ".json" in path.suffixes:
            # One object may be a whole dataset, as in SQuAD.
            yield cursor.row(MAX_JSON_FILE_BYTES)
        while cursor.peek():
            yield cursor.row()
