"""Which columns of a file of conversations hold the prompt and the reply, going by its sample."""

import re
from contextlib import suppress
from typing import Any

from tensorcode.errors import InputError

from ..reading import FileReading, Unclear, read_value
from ..reading.columns import is_among
from ..reading.verdicts import truth
from .leaks import pass_over_renderings
from .messages import checked_messages, is_messages
from .replies import accepted_texts

_TRANSCRIPT = re.compile(
    r"\b(human|user|instruction) ?:.*\b(assistant|response|bot) ?:"
    r"|\[/INST\]|<\|(im_start|assistant)",
    re.IGNORECASE | re.DOTALL,
)


def decide_columns(file: FileReading) -> None:
    schema = file.schema
    for name in schema.rivals("target"):  # `chosen` may also be a flag beside the reply
        if is_among(name, ["chosen"]) and all(truth(c) is not None for c in schema.cells(name)):
            schema.pass_over(name)
    if not file.column("messages"):
        pass_over_renderings(file, "input")
        _refuse_transcripts(file)
        is_whole = file.labelled and any(map(starts_with_a_prompt, file.cells("target")))
        needs = () if file.column("instruction") or is_whole else ("input",)
        file.require(*needs, *("target",) * file.labelled, advice="Give a column of replies")
        return
    is_in_all = len(file.cells("messages")) == len(file.sample)
    if is_in_all:
        schema.pass_over(
            *(n for f in ("input", "instruction", "history") for n in schema.rivals(f))
        )
        schema.pass_over(*schema.rivals("context"))
    column = file.column("target")
    if file.labelled and not column and "target" not in schema.wanted.chosen:
        _refuse_missing_reply(file)
    if column and "target" not in schema.wanted.chosen and not is_among(column, ["chosen"]):
        pairs = zip(schema.cells(file.column("messages")), schema.cells(column), strict=True)
        if file.labelled and any(_ends_otherwise(*pair) for pair in pairs):
            raise Unclear(
                f"{file.sample[0].place}: {file.column('messages')!r} ends with a reply, and "
                f"{column!r} has another. Teach that with data.columns.target={column}, or the "
                "conversation's own with data.columns.target=null"
            )


def _speakers(cell: Any) -> list[str]:
    with suppress(InputError):
        return [message["role"] for message in checked_messages(cell)]
    return []


def starts_with_a_prompt(target: Any) -> bool:
    return "user" in _speakers(target)


def _refuse_missing_reply(file: FileReading) -> None:
    """If conversations end with a request, another column has its reply, whatever its name."""
    unanswered = sum(_speakers(cell)[-1:] == ["user"] for cell in file.cells("messages"))
    others = [name for name in file.schema.names if not file.schema.wanted.usual_field(name)]
    others = [name for name in others if name != file.column("messages")]
    if others and unanswered > len(file.sample) / 2:
        raise Unclear(
            f"{file.sample[0].place}: the conversations end with the user's turn. If one of "
            f"{others!r:.200} holds the reply, name it with data.columns.target=COLUMN; to teach "
            "only the earlier replies, set data.columns.target=null"
        )


def _ends_otherwise(messages: Any, target: Any) -> bool:
    with suppress(InputError):
        last = checked_messages(messages)[-1]
        return last["role"] == "assistant" and last["text"] not in accepted_texts(target)
    return False


def _refuse_transcripts(file: FileReading) -> None:
    has_both = file.column("target") and (file.column("input") or file.column("instruction"))
    for field in ("input", "target") if file.labelled and not has_both else ():
        if any(isinstance(c, str) and _TRANSCRIPT.search(c[:2000]) for c in file.cells(field)):
            raise Unclear(
                f"{file.sample[0].place}: {file.column(field)!r} holds each whole conversation as "
                "one text, in a chat template. Give its turns as `messages`, or as the columns "
                "`input` and `target`; or train on it as plain text with tool=agent"
            )


def holds_messages(file: FileReading, field: str) -> bool:
    """In cells of text. Other JSON there is what the user or the assistant wrote."""
    with suppress(InputError):
        cells = [cell for cell in file.cells(field) if isinstance(cell, str)]
        values = [read_value(cell, field) for cell in cells]
        if values and all(is_messages(value) and checked_messages(value) for value in values):
            file.plan.choose(f"The cells of {file.column(field)!r} are read as messages.")
            return True
    return False
