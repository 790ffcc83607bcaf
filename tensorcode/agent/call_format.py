"""A chat template's own way to write a tool call, worked out from how it writes made-up ones.

Every format has an opening, the name and a bridge. Then come the arguments: as one JSON object,
or one by one between fixed marks, as in `f(key="value")` or `<parameter=key>value</parameter>`.
"""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from tensorcode import checks
from tensorcode.checks import Json

_NAME, _FIRST, _SECOND = "probename", "probekeya", "probekeyb"
_TEXTS = {_FIRST: "probetexta", _SECOND: "probetextb"}
_NUMBERS = {_FIRST: 70001, _SECOND: 70002}
_JSON = json.JSONDecoder()


class Called(NamedTuple):
    """A reply, taken apart."""

    text: str  # what stands before the first call
    calls: list[Json]  # each a name and arguments
    broken: bool = False  # a call was begun, and cannot be read


class _Marks(NamedTuple):
    assign: str
    between: str
    end: str
    opening_quote: str
    closing_quote: str


@dataclass(frozen=True)
class CallFormat:
    opening: str
    first: re.Pattern[str]
    further: re.Pattern[str]
    marks: _Marks | None  # None for JSON

    @classmethod
    def of(cls, written: Callable[[Json], str]) -> "CallFormat | None":
        """From the reply that a template makes of a call; None unless it can be read back."""
        texts, numbers = (written({"name": _NAME, "arguments": a}) for a in (_TEXTS, _NUMBERS))
        parts = re.fullmatch(
            rf"(.*?){_NAME}(.*?){_FIRST}(.*?)70001(.*?){_SECOND}.*?70002(.*)", numbers, re.S
        )
        quoted = re.search(rf"{_FIRST}(.*?){_TEXTS[_FIRST]}(.*?){_SECOND}", texts, re.S)
        if not (parts and quoted):
            return None
        opening, bridge, assign, between, end = parts.groups()
        marks = None
        if as_json := re.fullmatch(r'(.*)\{\s*"', bridge, re.S):
            bridge = as_json[1]
        else:
            quotes = quoted[1].removeprefix(assign), quoted[2].removesuffix(between)
            marks = _Marks(assign, between, end.strip() or end, *quotes)
            bridge = bridge if marks.opening_quote else bridge.rpartition("<")[0] or bridge
        # What a reasoning model writes before any reply is no part of the call.
        opening = opening.rpartition("</think>")[2]
        again = opening[opening.rfind("{") :] if "{" in opening else opening
        found = cls(opening.strip(), _heading(opening, bridge), _heading(again, bridge), marks)
        mixed = {"name": "a_b", "arguments": {"a": "x, y", "b": 3, "c": ["z", {"d": True}]}}
        calls = [mixed, {"name": "none", "arguments": {}}]
        return found if all(found.read(written(call)).calls == [call] for call in calls) else None

    def beginning(self, reply: str) -> int | None:
        """Where a call may have begun in a reply that is still being written."""
        place = reply.find("".join(self.opening.split()[:1]))
        return None if place < 0 else place

    def read(self, reply: str) -> Called:
        heading = self.first.search(reply)
        text, calls = reply[: heading.start()].strip() if heading else reply, []
        while heading:
            try:
                arguments, end = self._arguments(reply, heading.end())
                calls.append({"name": heading[1], "arguments": checks.plain(arguments)})
            except (ValueError, RecursionError):
                return Called(reply, [], broken=True)
            heading = self.further.search(reply, end)
        return Called(text, calls)

    def _arguments(self, reply: str, at: int) -> tuple[Json, int]:
        if self.marks is None:
            arguments, end = _JSON.raw_decode(reply, at)
            return checks.fields(arguments, "arguments"), end
        assign, between, last = self.marks[:3]
        key = re.compile(rf"(?:<\w+=)?([\w.-]+){re.escape(assign)}")
        arguments = {}
        while named := key.match(reply, at):
            arguments[named[1]], at = _value(reply, named.end(), self.marks)
            if not reply.startswith(between, at):
                break
            at += len(between)
        rest = "".join(reply[at:].split())
        ending = "".join(last.split())
        # Without arguments, the mark that would close the last of them is absent too.
        if not any(rest.startswith(ending[cut:]) for cut in range(len(ending) or 1)):
            raise ValueError("the call is not closed")
        return arguments, at


def _value(reply: str, at: int, marks: _Marks) -> tuple[Any, int]:
    if marks.opening_quote and reply.startswith(marks.opening_quote, at):
        if marks.opening_quote == '"':
            return _JSON.raw_decode(reply, at)
        start = at + len(marks.opening_quote)
        end = reply.index(marks.closing_quote, start)
        return reply[start:end], end + len(marks.closing_quote)
    if marks.opening_quote not in ("", '"') and reply[at : at + 1] in ("[", "{"):
        return _nested(reply, at, marks)
    if marks.opening_quote:
        with suppress(ValueError):
            return _JSON.raw_decode(reply, at)
    ends = re.compile(rf"{re.escape(marks.between)}|\s*{re.escape(marks.end)}").search(reply, at)
    if not ends:
        raise ValueError("the call is not closed")
    text = reply[at : ends.start()]
    with suppress(ValueError):
        return json.loads(text), ends.start()
    return text, ends.start()


def _nested(reply: str, at: int, marks: _Marks) -> tuple[Any, int]:
    """A list or an object that is JSON but for its quotes and its bare keys."""
    quoted = f"{re.escape(marks.opening_quote)}(.*?){re.escape(marks.closing_quote)}"
    pieces, depth = [], 0
    for piece in re.compile(rf"{quoted}|([\w-]+)(?=:)|.", re.S).finditer(reply, at):
        text = piece[2] if piece[1] is None else piece[1]
        pieces.append(piece[0] if text is None else json.dumps(text))
        depth += (piece[0] in "[{") - (piece[0] in "]}")
        if not depth:
            return json.loads("".join(pieces)), piece.end()
    raise ValueError("the call is not closed")


def _heading(opening: str, bridge: str) -> re.Pattern[str]:
    def loosely(text: str) -> str:
        return r"\s*".join(map(re.escape, text.split()))

    return re.compile(rf"{loosely(opening)}\s*([\w.-]{{1,128}})\s*{loosely(bridge)}\s*")
