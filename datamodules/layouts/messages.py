"""OpenAI and ShareGPT messages, checked and put in one form.

A message has a `role` (system, user, assistant or tool) and a `text`. An assistant's may add
`calls`, each `{name, arguments}`, and then its text may be empty. It has `supervised: False`
where the file masks it.
"""

from typing import Any

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError

from ..reading import LeftOut, is_blank, read_value
from ..reading.columns import name_key
from ..reading.paths import leaves
from ..reading.verdicts import Verdicts, truth

_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bot", "model", "function_call"), "assistant"),
    **dict.fromkeys(("tool", "function", "observation"), "tool"),
}
_SAID = {"role", "from", "content", "value", "text", "name", "tool_calls", "function_call"}
_MASKS = ("weight", "lossweight", "lossmask", "loss", "train", "trainable", "istrain")


def is_messages(value: Any) -> bool:
    """Whether a cell's value is one message or a list of them."""
    first = value[0] if type(value) is list and value else value
    return type(first) is dict and ("role" in first or "from" in first)


def checked_messages(value: Any, verdicts: Verdicts | None = None) -> list[Json]:
    value = read_value(value, "messages")
    if value == []:
        raise LeftOut("with no messages")
    entries = checks.items(
        [value] if is_messages(value) and type(value) is dict else value, "messages"
    )
    messages = [_message(entry, f"messages[{n}]", verdicts) for n, entry in enumerate(entries)]
    return [message for message in messages if message["text"] or message["role"] != "system"]


def checked_tools(value: Any) -> list[Json]:
    """Each tool's `name`, with its `description` and `parameters` where the file has them."""
    if is_blank(value):
        return []
    tools = checks.items(read_value(value, "tools"), "tools")
    return [_function(tool, f"tools[{index}]") for index, tool in enumerate(tools)]


def _message(entry: object, field: str, verdicts: Verdicts | None) -> Json:
    # Parquet gives every message every key, with None for those it lacks.
    fields = {key: value for key, value in checks.fields(entry, field).items() if value is not None}
    speaker = fields.get("role", fields.get("from"))
    speaker = checks.choice(checks.text(speaker, f"{field}.role").lower(), f"{field}.role", _ROLES)
    role, content = _ROLES[speaker], fields.get("content", fields.get("value", fields.get("text")))
    if speaker == "function_call":
        calls, content = _calls(content, field), None
    else:
        called = fields.get("tool_calls", fields.get("function_call"))
        calls = [] if called is None else _calls(called, field)
    if calls and role != "assistant":
        raise InputError(f"{field} calls a tool, but is not the assistant's")
    may_be_empty = bool(calls) or role in ("system", "tool")
    if not (text := _text(content, f"{field}.content")) and not may_be_empty:
        raise LeftOut("with a blank message")
    message: Json = {"role": role, "text": text} | ({"calls": calls} if calls else {})
    if role != "assistant" or _SAID.issuperset(fields) or _is_taught(fields, field, verdicts):
        return message
    return message | {"supervised": False}


def _is_taught(fields: Json, field: str, verdicts: Verdicts | None) -> bool:
    others: list[tuple[str, Any]] = []
    for key, value in fields.items():
        if name_key(key) not in _MASKS:
            others += leaves(key, value) if key not in _SAID else ()
        elif truth(value) is None:
            raise checks.refusal(f"{field}.{key}", "0 or 1", value)
        elif not truth(value):
            if verdicts and key != "weight":
                verdicts.plan.choose(f"What {key!r} speaks against is not taught.")
            return False
    return not (verdicts and verdicts.against(others, ("label",)))


def _text(content: object, field: str) -> str:
    if isinstance(content, list):
        parts = [checks.fields(part, f"a part of {field}") for part in content]
        for part in parts:
            checks.choice(part.get("type"), f"the type of a part of {field}", ["text"])
        texts = (
            _text(part.get("text", part.get("value", part.get("content"))), field) for part in parts
        )
        content = "\n".join(filter(None, texts))
    return "" if is_blank(content) else checks.text(content, field)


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
