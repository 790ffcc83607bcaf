"""The layouts that generators and cognitive Chatbots learn from.

Every record's inputs are `question`, `evidence` and perhaps `conversation_context`; a Planner's
goal is read as the question. Its target lists the accepted texts.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.files import fingerprint
from tensorcode.tools.ranking_inputs import (
    HYPOTHESES,
    checked_candidates,
    checked_case,
    feedback_target,
    outcome_target,
)

from ..reading import Columns, FileReading, Row, Source, is_blank, read_value
from ..record import Record
from .experiences import feedback_of, is_experience
from .fields import OPTIONAL_COLUMNS, row_record, table_evidence, target_cell
from .hotpotqa import is_hotpotqa, parse_question
from .leaks import Leaks, pass_over_renderings
from .replies import accepted_texts, holds_lists
from .squad import is_squad, squad_rows

COLUMNS = {
    "question": ("goal", "input", "query", "prompt", "task"),
    "target": ("answer", "answers", "output", "response", "hypothesis", "plan"),
    **dict.fromkeys(("hypotheses", "plans", "conversation_context"), ()),
    **OPTIONAL_COLUMNS,
}
OUTRANKS = {
    "question": ("task",),
    "goal": ("task",),
    "target": ("hypothesis", "plan"),
    "answer": ("answers", "hypothesis", "plan"),
}
_TARGET_READERS: dict[str, Any] = {"hypotheses": feedback_target, "plans": outcome_target}


def answer_records(
    source: Source, columns: Mapping[str, str], *, labelled: bool = True
) -> Iterator[Record]:
    wanted = Columns(COLUMNS, columns, OUTRANKS, imitates=True)
    if (rows := _published_rows(source, wanted)) is not None:
        yield from source.each(rows, lambda row: _record(row, labelled))
        return
    leaks = Leaks(source, "evidence")
    for file in source.planned(wanted, labelled):
        yield from _file_records(file, leaks)
    leaks.finish()


def _published_rows(source: Source, wanted: Columns) -> Iterator[Row] | None:
    first = source.first(wanted)
    if is_experience(first):
        return (
            _renamed(Row({**inputs, "target": text, "source": giver}, place, True))
            for inputs, texts, giver, place in feedback_of(source, "proposal")
            for text in (texts if isinstance(texts, list) else [texts])
        )
    if is_hotpotqa(first):
        return source.each(source.published("HotpotQA", wanted), _hotpotqa_row)
    return map(_renamed, squad_rows(source)) if is_squad(first) else None


def _file_records(file: FileReading, leaks: Leaks) -> Iterator[Record]:
    pass_over_renderings(file, "question")
    file.is_ours = any(map(file.column, _TARGET_READERS))
    has_lists = not file.is_ours and holds_lists(file)

    def convert(row: Row) -> Record:
        if has_lists:
            row.fields["target"] = read_value(row.fields.get("target"), "target")
        record = _record(row, file.labelled)
        if record.target and not file.is_ours:
            leaks.check(record.inputs["question"], record.target[0], row.place)
        return record

    return file.records(convert, "question", *("target",) * file.labelled)


def _renamed(row: Row) -> Row:
    names = {"goal": "question", "input": "question", "context": "evidence"}
    return row._replace(fields={names.get(key, key): value for key, value in row.fields.items()})


def _hotpotqa_row(row: Row) -> Row:
    question = parse_question(row)
    fields = {"id": question.id, "question": question.question, "target": question.answer}
    return row._replace(fields=fields | {"evidence": [p.titled for p in question.supporting]})


def _record(row: Row, labelled: bool) -> Record:
    fields = {key: value for key, value in row.fields.items() if not is_blank(value)}
    inputs = {
        "question": fields.get("question"),
        "evidence": table_evidence(fields.get("evidence")),
    }
    if "conversation_context" in fields:
        inputs["conversation_context"] = read_value(
            fields["conversation_context"], "conversation_context"
        )
    checked_case(inputs, HYPOTHESES, needs_candidates=False)
    record = row_record(row, inputs, _wanted_texts(row.fields) if labelled else None)
    if record.group is None and inputs["evidence"]:  # questions on one passage share a split
        record.group = fingerprint([source["text"] for source in inputs["evidence"]])[:16]
    return record


def _wanted_texts(fields: Json) -> list[str]:
    """The target's texts or, in a ranker's record, those of its best candidates."""
    for key, read in _TARGET_READERS.items():
        if key in fields:
            listed = checked_candidates(read_value(fields[key], key), key)
            target = target_cell(fields["target"], listed)
            indices, values = read(target, [candidate["id"] for candidate in listed])
            best = [i for i, value in zip(indices, values, strict=True) if value == max(values)]
            return checks.texts(
                [listed[index]["text"] for index in best], "the observed candidates"
            )
    return accepted_texts(fields.get("target"))
