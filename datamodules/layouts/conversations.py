"""The layouts that Chatbots and agents learn from.

Every record's inputs are `messages` (see messages.py) and, where the file lists any, `tools`.
Its target lists the accepted texts of the last message, if that is the assistant's.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.files import fingerprint

from ..reading import Columns, FileReading, LeftOut, Row, Source, is_blank, read_value
from ..reading.columns import is_among
from ..reading.plan import blank_reason
from ..reading.verdicts import Verdicts
from ..record import Record
from .chat_columns import decide_columns, holds_messages, starts_with_a_prompt
from .fields import row_record
from .hotpotqa import is_hotpotqa, parse_question
from .leaks import Leaks
from .messages import checked_messages, checked_tools, is_messages
from .replies import accepted_texts, as_text, holds_lists
from .squad import is_squad, squad_rows

_REQUEST = ("instruction", "input")
_REPLIES = ("output", "response", "answer", "completion", "reply", "chosen")
COLUMNS = {
    "messages": ("conversations", "conversation"),
    "input": ("prompt", "question", "query", "user", "message", "text", "article", "document"),
    "target": (*_REPLIES, "answers", "assistant", "summary"),
    "system": ("system_prompt",),
    "context": ("passage",),
    "tools": ("functions",),
    **dict.fromkeys(("instruction", "history", "source", "group", "weight", "id"), ()),
}
OUTRANKS = {
    **dict.fromkeys(("input", "prompt", "question", "query", "message", "text"), ("user",)),
    **dict.fromkeys(("target", *_REPLIES), ("answers", "assistant", "summary")),
}


def conversation_records(
    source: Source, columns: Mapping[str, str], *, labelled: bool = True
) -> Iterator[Record]:
    """Checked conversations. Unless `labelled`, they need not hold any assistant turn."""
    wanted = Columns(COLUMNS, columns, OUTRANKS, imitates=True)
    first = source.first(wanted)
    if is_hotpotqa(first):
        rows = source.published("HotpotQA", wanted)
        yield from source.each(rows, lambda row: conversation_record(_hotpotqa_row(row), labelled))
    elif is_squad(first):
        yield from source.each(squad_rows(source), lambda row: conversation_record(row, labelled))
    else:
        leaks = Leaks(source, "context")
        for file in source.planned(wanted, labelled):
            yield from _file_records(file, leaks)
        leaks.finish()


def _hotpotqa_row(row: Row) -> Row:
    question = parse_question(row)
    passages = [paragraph.titled for paragraph in question.supporting]
    fields = {"id": question.id, "input": question.question, "target": question.answer}
    return row._replace(fields=fields | {"context": "\n".join(passages)})


def _file_records(file: FileReading, leaks: Leaks) -> Iterator[Record]:
    decide_columns(file)
    is_preferred = is_among(file.column("target") or "", ["chosen"])
    if is_preferred:
        file.plan.choose(
            "Only the chosen reply is taught, and not the turns before it. "
            "To learn from the rejected one too, use tool=preferences."
        )
    nested = [f for f in ("input", "target") if holds_messages(file, f)]
    nested += ["target"] * holds_lists(file)
    verdicts = None if file.source.in_step else file.verdicts

    def convert(row: Row) -> Record:
        for field in nested:
            row.fields[field] = read_value(row.fields.get(field), field)
        record = conversation_record(row, file.labelled, verdicts, last_only=is_preferred)
        if record.target:
            leaks.check(_bare_prompt(record, row), record.target[0], row.place)
        return record

    return file.records(convert)


def conversation_record(
    row: Row, labelled: bool, verdicts: Verdicts | None = None, *, last_only: bool = False
) -> Record:
    fields = {key: value for key, value in row.fields.items() if not is_blank(value)}
    if "messages" in fields:
        messages = checked_messages(fields["messages"], verdicts)
    elif is_messages(fields.get("input")):
        messages, last_only = checked_messages(fields["input"], verdicts), True
    elif fields.keys().isdisjoint(_REQUEST) and starts_with_a_prompt(fields.get("target")):
        messages = []
    else:
        messages = [*_history(fields.get("history", [])), _said("user", _request(fields))]
    answers = None
    if "target" in fields:
        messages, answers = _with_reply(messages, fields["target"], verdicts, last_only)
    elif labelled and (last_only or "messages" not in fields):
        raise LeftOut(blank_reason("target"))
    if "system" in fields and messages and messages[0]["role"] != "system":
        messages.insert(0, _said("system", checks.text(fields["system"], "system")))
    if all(message["role"] == "assistant" for message in messages):
        raise InputError("the conversation has nothing to reply to")
    if answers is None and messages[-1]["role"] == "assistant":
        answers = [messages[-1]["text"]]
    if labelled and not any(map(is_supervised, messages[1:])):
        raise LeftOut("with no assistant turn to learn from")
    tools = checked_tools(fields.get("tools"))
    inputs = {"messages": messages} | ({"tools": tools} if tools else {})
    record = row_record(row, inputs, answers)
    if record.group is None and "context" in fields:  # questions on one passage share a split
        record.group = fingerprint(checks.plain(fields["context"], "context"))[:16]
    return record


def _with_reply(
    messages: list[Json], target: Any, verdicts: Verdicts | None, last_only: bool
) -> tuple[list[Json], list[str] | None]:
    """The target takes the place of a last reply. As messages, it may repeat the conversation."""
    if is_messages(target):
        reply, answers = checked_messages(target, verdicts), None
    else:
        answers = accepted_texts(target)
        reply = [_said("assistant", answers[0])]
    if reply[0]["role"] != "assistant":
        system = [m for m in messages[:1] if m["role"] == "system" != reply[0]["role"]]
        messages, reply = system + reply[:-1], reply[-1:]
    elif messages and messages[-1]["role"] == "assistant":
        *messages, last = messages
        if answers and last["text"] in answers:
            reply = [last]  # with its mask
    if last_only:
        messages = [m | {"supervised": False} if is_supervised(m) else m for m in messages]
    return messages + reply, answers


def _bare_prompt(record: Record, row: Row) -> str:
    """All that precedes the last reply, but for evidence: a context, and tools' results."""
    texts = [m["text"] for m in record.inputs["messages"][:-1] if m["role"] != "tool"]
    if not is_blank(row.fields.get("context")):
        texts[-1] = texts[-1].partition("\ncontext: ")[0]
    return "\n".join(texts)


def is_supervised(message: Json) -> bool:
    return message["role"] == "assistant" and bool(message.get("supervised", True))


def _said(role: str, text: str) -> Json:
    return {"role": role, "text": text}


def _request(fields: Json) -> str:
    """The user's message. The question leads, so that a cut takes the end of the context."""
    parts = [as_text(fields[key], key) for key in _REQUEST if key in fields]
    if not parts:
        raise LeftOut("with a blank prompt")
    request = checks.text("\n\n".join(parts), "input")
    if "context" not in fields:
        return request
    listed = read_value(fields["context"], "context")
    is_list = isinstance(listed, list) and all(isinstance(item, str) for item in listed)
    passages = listed if is_list else [fields["context"]]
    return f"question: {request}\ncontext: " + "\n".join(checks.texts(passages, "context", 0))


def _history(value: Any) -> Iterator[Json]:
    """Alpaca's earlier [request, reply] pairs."""
    for pair in checks.items(read_value(value, "history"), "history"):
        texts = checks.texts(checks.items(pair, "a pair in history", 2, 2), "history")
        yield from map(_said, ("user", "assistant"), texts)
