"""Replies that people have judged: a chosen one beside a rejected one, or one with a thumb.

A record's `messages` end with the reply, the only one that is taught. Its inputs add either
`rejected`, the message that lost to it, or `approved`.
"""

from collections.abc import Iterator, Mapping

from tensorcode import checks
from tensorcode.errors import InputError

from ..reading import Columns, FileReading, LeftOut, Row, Source, Unclear, is_blank, read_value
from ..reading.plan import blank_reason
from ..reading.verdicts import truth
from ..record import Record
from .chat_columns import decide_columns, holds_messages
from .conversations import COLUMNS, OUTRANKS, conversation_record, is_supervised

_COLUMNS = COLUMNS | {
    "target": (*COLUMNS["target"], "chosen_response", "response_chosen", "preferred"),
    "rejected": ("rejected_response", "response_rejected", "dispreferred"),
    "label": ("thumbs", "thumb", "thumbs_up", "kto_tag", "desirable", "approved", "feedback"),
}
_ADVICE = (
    "Give `chosen` and `rejected` replies, or one reply with a `label` that is true or false. "
    "Other names go in data.columns.rejected or data.columns.label"
)


def preference_records(source: Source, columns: Mapping[str, str]) -> Iterator[Record]:
    for file in source.planned(Columns(_COLUMNS, columns, OUTRANKS, imitates=True), True):
        yield from _file_records(file)


def _file_records(file: FileReading) -> Iterator[Record]:
    decide_columns(file)
    verdict = "rejected" if file.column("rejected") else "label"
    if file.sample and not file.column(verdict):
        raise Unclear(f"{file.sample[0].place}: no column says how a reply was judged. {_ADVICE}")
    file.require(*["target"] * (verdict == "rejected"))
    nested = [field for field in ("input", "target", "rejected") if holds_messages(file, field)]

    def convert(row: Row) -> Record:
        for field in nested:
            row.fields[field] = read_value(row.fields.get(field), field)
        if is_blank(given := row.fields.get(verdict)):
            raise LeftOut(blank_reason(verdict))
        record = _last_reply(row)
        if verdict == "label":
            if truth(given) is None:
                raise checks.refusal("label", "a thumb, such as true or false", given)
            record.inputs["approved"] = truth(given)
            return record
        *asked, rejected = _last_reply(row._replace(fields=row.fields | {"target": given})).inputs[
            "messages"
        ]
        if asked != record.inputs["messages"][:-1]:
            raise InputError("the chosen and the rejected conversation differ before their replies")
        if rejected == record.inputs["messages"][-1]:
            raise LeftOut("whose two replies are the same")
        record.inputs["rejected"] = rejected
        return record

    return file.records(convert)


def _last_reply(row: Row) -> Record:
    record = conversation_record(row, labelled=True)
    *asked, reply = record.inputs["messages"]
    if not is_supervised(reply):
        raise InputError("the conversation does not end with a reply to judge")
    masked = [m | {"supervised": False} if is_supervised(m) else m for m in asked]
    record.inputs["messages"] = [*masked, reply]
    return record
