"""JSON lines, JSON arrays and single JSON objects, read one value at a time."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from tensorcode.errors import InputError
from tensorcode.limits import MAX_JSON_FILE_BYTES, MAX_NESTING, MAX_RECORD_BYTES

from .json_shapes import element_rows, object_rows
from .request import Request
from .rows import Row
from .streams import lines, open_text, too_large

_CHUNK = 2**18
# A value that the end of a chunk cuts short, other than in a string, fails this close to that end.
_LONGEST_TOKEN = 16
_next_symbol = re.compile(r"[^ \t\r\n\ufeff]").search
_decode = json.JSONDecoder().raw_decode
_SPACE = " \t\r\n\ufeff"
_NESTED = f"the record is nested more than {MAX_NESTING} levels deep"


def _too_deep(value: Any, text: str, start: int, end: int) -> bool:
    if end - start <= 2 * MAX_NESTING or type(value) not in (dict, list):
        return False
    if text.count("[", start, end) + text.count("{", start, end) <= MAX_NESTING:
        return False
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


def _fault(error: ValueError | RecursionError) -> str:
    if isinstance(error, RecursionError):
        return _NESTED
    if not isinstance(error, json.JSONDecodeError):
        return "a number has too many digits"
    problem = error.msg.removesuffix(" at").removesuffix(" starting")
    return f"not valid JSON ({problem} near {error.doc[max(error.pos - 30, 0) : error.pos + 15]!r})"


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
                    raise InputError(f"{self.place}: {_fault(error)}") from None
            except (ValueError, RecursionError) as error:
                raise InputError(f"{self.place}: {_fault(error)}") from None

    def value(self, limit: int = MAX_RECORD_BYTES) -> tuple[str, Any]:
        """The next one, after its place."""
        value, end = self._value(limit)
        place = self.place
        if end - self._at > limit:
            raise too_large(place, limit)
        if _too_deep(value, self._text, self._at, end):
            raise InputError(f"{place}: {_NESTED}")
        self._move(end)
        return place, value

    def elements(self) -> Iterator[tuple[str, Any]]:
        """The rest of an array."""
        while not self.take("]"):
            yield self.value()
            if not self.take(",") and self.peek() != "]":
                raise InputError(f"{self.place}: not valid JSON (Expecting ',' or ']')")

    def values(self) -> Iterator[tuple[str, Any]]:
        while self.peek():
            yield self.value()


def _line_value(text: str) -> Any:
    """The value, or the error that stands for it."""
    try:
        value, end = _decode(text)
        if end < len(text):
            raise json.JSONDecodeError("Extra data", text, end)
    except (ValueError, RecursionError) as error:
        return InputError(_fault(error))
    return InputError(_NESTED) if _too_deep(value, text, 0, end) else value


def _line_values(path: Path, encoding: str | None) -> Iterator[tuple[str, Any]]:
    prefix = f"{path}, line "
    for number, line in enumerate(lines(path, encoding), 1):
        if text := line.strip(_SPACE):
            yield f"{prefix}{number}", _line_value(text)


def _has_a_value_a_line(path: Path, encoding: str | None) -> bool:
    """Only then can reading go on after a broken record."""
    with open_text(path, encoding) as file:
        head = re.split(r"[\r\n]\s*", file.read(_CHUNK).strip(_SPACE), maxsplit=2)
    if len(head) < 2 or head[0].strip() == "{":
        return False
    if not isinstance(_line_value(head[0].strip()), InputError):
        return True
    may_be_broken = ".json" not in path.suffixes and not head[0].startswith("[")
    return may_be_broken and isinstance(_line_value(head[1].strip()), dict)


def json_rows(path: Path, request: Request) -> Iterator[Row]:
    encoding = request.options.encoding
    if _has_a_value_a_line(path, encoding):
        yield from element_rows(_line_values(path, encoding), request)
        return
    with open_text(path, encoding) as file:
        cursor = _Cursor(path, file)
        if cursor.take("["):
            yield from element_rows(cursor.elements(), request)
        elif cursor.peek():
            # One object may be a whole dataset, as in SQuAD.
            first = cursor.value(
                MAX_JSON_FILE_BYTES if ".json" in path.suffixes else MAX_RECORD_BYTES
            )
            is_all = type(first[1]) is dict and not cursor.peek()
            yield from (
                object_rows(path, *first, request) if is_all else element_rows([first], request)
            )
        yield from element_rows(cursor.values(), request)
