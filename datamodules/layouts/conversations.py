"""The layouts that Chatbots and agents learn from.

Every record's inputs are `messages` (see messages.py) and, where the file lists any, `tools`.
Its target lists the accepted texts of the last message, if that is the assistant's.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.files import blaming, fingerprint

from ..reading import Columns, Row, Source, is_blank, read_value
from ..record import Record
from .fields import require_mapped, row_record
from .hotpotqa import is_hotpotqa, parse_question
from .messages import checked_messages, checked_tools
from .squad import is_squad, squad_rows

COLUMNS = {
    "messages": ("conversations", "conversation"),
    "input": ("prompt", "question", "query", "user", "message", "text", "article", "document"),
    "target": (
        *("output", "response", "answer", "answers", "completion", "reply", "assistant"),
        "summary",
    ),
    "system": ("system_prompt",),
    "context": ("passage",),
    "tools": ("functions",),
    **dict.fromkeys(("instruction", "history", "source", "group", "weight", "id"), ()),
}
PREFERRED = ("prompt", "question", "output", "response", "answer")
#: The reply taught for a SQuAD question that its paragraph does not answer.
UNANSWERABLE = "unanswerable"


def conversation_records(
    source: Source, columns: Mapping[str, str], *, labelled: bool = True
) -> Iterator[Record]:
    """Checked conversations. Unless `labelled`, they need not hold any assistant turn."""
    wanted = Columns(COLUMNS, columns, PREFERRED)
    for row in _rows(source, wanted, labelled):
        if "messages" not in row.fields:
            needed = () if "instruction" in row.fields else ("input",)
            wanted.require(row, *needed, *("target",) * labelled)
        with blaming(row.place):
            record = _record(row, labelled)
        yield record


def _rows(source: Source, wanted: Columns, labelled: bool) -> Iterator[Row]:
    first = source.first(wanted)
    if is_hotpotqa(first):
        return map(_hotpotqa_row, source.rows())
    if is_squad(first):
        return (question for row in source.rows() for question in squad_rows(row))
    require_mapped(source, wanted, labelled)
    return source.rows(wanted)


def _hotpotqa_row(row: Row) -> Row:
    question = parse_question(row)
    passages = [paragraph.titled for paragraph in question.supporting]
    fields = {"id": question.id, "input": question.question, "target": question.answer}
    return row._replace(fields=fields | {"context": "\n".join(passages)})


def _record(row: Row, labelled: bool) -> Record:
    fields = {key: value for key, value in row.fields.items() if not is_blank(value)}
    if "messages" in fields:
        messages = checked_messages(fields["messages"])
    else:
        messages = [*_history(fields.get("history", [])), _said("user", _request(fields))]
    if "system" in fields and messages and messages[0]["role"] != "system":
        messages.insert(0, _said("system", checks.text(fields["system"], "system")))
    if all(message["role"] == "assistant" for message in messages):
        raise InputError("the conversation has nothing to reply to")
    answers = None
    if messages[-1]["role"] == "assistant":
        answers = [messages[-1]["text"]]
    elif "target" in fields or (labelled and "messages" not in fields):
        answers = accepted_texts(row.fields.get("target"))
        messages.append(_said("assistant", answers[0]))
    if labelled and not any(map(is_supervised, messages[1:])):
        raise InputError("the conversation has no assistant turn to learn from")
    tools = checked_tools(fields.get("tools"))
    inputs = {"messages": messages} | ({"tools": tools} if tools else {})
    record = row_record(row, inputs, answers)
    if record.group is None and "context" in fields:  # questions on one passage share a split
        record.group = fingerprint(checks.plain(fields["context"], "context"))[:16]
    return record


def is_supervised(message: Json) -> bool:
    return message["role"] == "assistant" and bool(message.get("supervised", True))


def _said(role: str, text: str) -> Json:
    return {"role": role, "text": text}


def _request(fields: Json) -> str:
    """The user's message. The question leads, so that a cut takes the end of the context."""
    parts = [_text(fields[key], key) for key in ("instruction", "input") if key in fields]
    request = checks.text("\n\n".join(parts), "input")
    if "context" not in fields:
        return request
    context = fields["context"]
    passages = context if isinstance(context, list) else [context]
    return f"question: {request}\ncontext: " + "\n".join(checks.texts(passages, "context", 0))


def _history(value: Any) -> Iterator[Json]:
    """Alpaca's earlier [request, reply] pairs."""
    for pair in checks.items(read_value(value, "history"), "history"):
        texts = checks.texts(checks.items(pair, "a pair in history", 2, 2), "history")
        yield from map(_said, ("user", "assistant"), texts)


def accepted_texts(value: Any) -> list[str]:
    """From a text, a list of accepted texts, or SQuAD's answers in either of their forms."""
    if isinstance(value, Mapping) and "text" in value:
        value = value["text"]
    if not isinstance(value, list):
        return [_text(value, "target")]
    texts = [_text(v.get("text") if isinstance(v, Mapping) else v, "target") for v in value]
    return list(dict.fromkeys(texts)) or [UNANSWERABLE]


def _text(value: Any, field: str) -> str:
    if isinstance(value, bool | int | float):
        return json.dumps(checks.plain(value, field))
    return checks.text(value, field)
