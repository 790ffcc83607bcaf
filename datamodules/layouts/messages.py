"""OpenAI and ShareGPT messages, checked and put in one form.

A message has a `role` (system, user, assistant or tool) and a `text`. An assistant's may add
`calls`, each `{name, arguments}`, and then its text may be empty. It has `supervised: False`
where the file gives it a `weight` of 0.
"""

from typing import Any

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError

from ..reading import is_blank, read_value

_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bot", "model", "function_call"), "assistant"),
    **dict.fromkeys(("tool", "function", "observation"), "tool"),
}


def checked_messages(value: Any) -> list[Json]:
    entries = checks.items(read_value(value, "messages"), "messages", 1)
    messages = [_message(entry, f"messages[{index}]") for index, entry in enumerate(entries)]
    return [message for message in messages if message["text"] or message["role"] != "system"]


def checked_tools(value: Any) -> list[Json]:
    """Each tool's `name`, with its `description` and `parameters` where the file has them."""
    if is_blank(value):
        return []
    tools = checks.items(read_value(value, "tools"), "tools")
    return [_function(tool, f"tools[{index}]") for index, tool in enumerate(tools)]


def _message(entry: object, field: str) -> Json:
    # Parquet gives every message every key, with None for those it lacks.
    fields = {key: value for key, value in checks.fields(entry, field).items() if value is not None}
    speaker = fields.get("role", fields.get("from"))
    speaker = checks.choice(checks.text(speaker, f"{field}.role").lower(), f"{field}.role", _ROLES)
    role, content = _ROLES[speaker], fields.get("content", fields.get("value", fields.get("text")))
    if speaker == "function_call":
        calls, content = _calls(content, field), None
    else:
        calls = _calls(fields.get("tool_calls", fields.get("function_call", [])), field)
    if calls and role != "assistant":
        raise InputError(f"{field} calls a tool, but is not the assistant's")
    may_be_empty = bool(calls) or role in ("system", "tool")
    text = "" if may_be_empty and is_blank(content) else _text(content, f"{field}.content")
    message: Json = {"role": role, "text": text} | ({"calls": calls} if calls else {})
    weight = checks.number(fields.get("weight", 1), f"{field}.weight")
    if weight not in (0, 1):
        raise checks.refusal(f"{field}.weight", "0 or 1", weight)
    return message if weight else message | {"supervised": False}


def _text(content: object, field: str) -> str:
    if not isinstance(content, list):
        return checks.text(content, field)
    parts = [checks.fields(part, f"a part of {field}") for part in content]
    for part in parts:
        checks.choice(part.get("type"), f"the type of a part of {field}", ["text"])
    return checks.text("\n".join(checks.text(part.get("text"), field) for part in parts), field)


def _calls(value: object, field: str) -> list[Json]:
    field = f"a tool call in {field}"
    value = read_value(value, field)
    calls = [_function(call, field) for call in (value if isinstance(value, list) else [value])]
    return [{"name": call["name"], "arguments": _arguments(call, field)} for call in calls]


def _arguments(call: Json, field: str) -> Json:
    field = f"the arguments of {field}"
    return checks.fields(checks.plain(read_value(call.get("arguments") or {}, field), field), field)


def _function(value: object, field: str) -> Json:
    """OpenAI wraps a call or a tool's description in `function`; ShareGPT does not."""
    fields = checks.fields(value, field)
    fields = checks.fields(fields.get("function", fields), field, ["name"])
    checks.text(fields["name"], f"the name of {field}")
    return fields
