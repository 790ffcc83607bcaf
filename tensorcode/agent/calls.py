"""The text form of a tool call: `[TOOL:name|key=value|key=value]`.

A value that holds `|`, `[`, `]` or `"` is written as JSON, and those characters do not count
inside a JSON string or list.
"""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tensorcode import checks
from tensorcode.errors import InputError

OPENER = "[TOOL:"
_NAME = re.compile(r"[\w.-]{1,128}")
_KEY = re.compile(r'[^=|\[\]"]+')
_NEEDS_QUOTES = re.compile(r'[|\[\]"]|\A\s|\s\Z')
_SYNTAX = re.compile(r'"(?:[^"\\]|\\.?)*+"?|[\[\]|]', re.S)


class ToolCall(NamedTuple):
    name: str
    args: str
    #: Where the call stands in the text that it was read from.
    start: int = 0
    end: int = 0


def tool_name(value: object) -> str:
    if not isinstance(value, str) or not _NAME.fullmatch(value):
        raise checks.refusal("a tool's name", "1 to 128 letters, digits, _, . or -", value)
    return value


def format_call(name: str, arguments: Mapping[str, Any] | str = "") -> str:
    """`arguments` are named values, or text that is passed on as it stands."""
    if not isinstance(arguments, str):
        arguments = "|".join(_format_argument(key, value) for key, value in arguments.items())
    text = f"{OPENER}{tool_name(name)}{'|' if arguments else ''}{arguments}]"
    if (call := parse_call(text)) is None or call.end != len(text):
        raise checks.refusal("arguments", "text whose brackets and quotes are closed", arguments)
    return text


def _format_argument(key: str, value: object) -> str:
    if not _KEY.fullmatch(key) or key != key.strip():
        raise checks.refusal("an argument's name", 'free of = | [ ] " and outer spaces', key)
    if not isinstance(value, str) or _NEEDS_QUOTES.search(value):
        value = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return f"{key}={value}"


def parse_call(text: str) -> ToolCall | None:
    """The first call in `text`; None if there is none, or if it is never closed."""
    start = text.find(OPENER)
    if start < 0:
        return None
    inside = start + len(OPENER)
    for place, mark in _outer_marks(text, inside):
        if mark == "]":
            name, _, args = text[inside:place].partition("|")
            return ToolCall(name.strip(), args, start, place + 1)
    return None


def parse_arguments(args: str) -> dict[str, str]:
    """The `key=value` pairs of a call. Quoted values are unquoted; all stay text."""
    if not args.strip():
        return {}
    bars = [place for place, mark in _outer_marks(args, 0) if mark == "|"]
    values: dict[str, str] = {}
    for before, after in zip([-1, *bars], [*bars, len(args)], strict=True):
        key, equals, value = (part.strip() for part in args[before + 1 : after].partition("="))
        if not (key and equals):
            raise checks.refusal("each argument", "key=value", args[before + 1 : after])
        if key in values:
            raise InputError(f"the argument {key!r:.60} is given twice")
        values[key] = read_json_value(value, key) if value.startswith('"') else value
    return values


def read_json_value(text: str, field: str) -> Any:
    try:
        return checks.plain(json.loads(text))
    except (ValueError, RecursionError):
        raise checks.refusal(f"{field:.60}", "valid JSON", text) from None


def _outer_marks(text: str, start: int) -> Iterator[tuple[int, str]]:
    """Each `|` and `]` that is in no string and no list."""
    depth = 0
    for match in _SYNTAX.finditer(text, start):
        mark = match[0]
        if mark == "[":
            depth += 1
        elif mark == "]" and depth:
            depth -= 1
        elif mark in ("]", "|") and not depth:
            yield match.start(), mark
