"""The layouts that generators and cognitive Chatbots learn from.

Every record's inputs are `question`, `evidence` and perhaps `conversation_context`; a Planner's
goal is read as the question. Its target lists the accepted texts.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.files import blaming, fingerprint
from tensorcode.tools.ranking_inputs import (
    HYPOTHESES,
    checked_candidates,
    checked_case,
    feedback_target,
    outcome_target,
)

from ..reading import Columns, Row, Source, is_blank, read_value
from ..record import Record
from .conversations import accepted_texts
from .experiences import feedback_of, is_experience
from .fields import OPTIONAL_COLUMNS, require_mapped, row_record, table_evidence, target_cell
from .hotpotqa import is_hotpotqa, parse_question
from .squad import is_squad, squad_rows

COLUMNS = {
    "question": ("goal", "input", "query", "prompt", "task"),
    "target": ("answer", "answers", "output", "response", "hypothesis", "plan"),
    **OPTIONAL_COLUMNS,
}
_TARGET_READERS: dict[str, Any] = {"hypotheses": feedback_target, "plans": outcome_target}


def answer_records(
    source: Source, columns: Mapping[str, str], *, labelled: bool = True
) -> Iterator[Record]:
    wanted = Columns(COLUMNS, columns, ("goal", "answer"))
    for row in _rows(source, wanted, labelled):
        wanted.require(row, "question", *("target",) * labelled)
        with blaming(row.place):
            record = _record(row, labelled)
        yield record


def _rows(source: Source, wanted: Columns, labelled: bool) -> Iterator[Row]:
    first = source.first(wanted)
    if is_experience(first):
        for inputs, texts, giver, place in feedback_of(source, "proposal"):
            for text in texts if isinstance(texts, list) else [texts]:
                yield _renamed(Row({**inputs, "target": text, "source": giver}, place, True))
    elif is_hotpotqa(first):
        yield from map(_hotpotqa_row, source.rows())
    elif is_squad(first):
        yield from (_renamed(one) for row in source.rows() for one in squad_rows(row))
    else:
        require_mapped(source, wanted, labelled)
        yield from source.rows(wanted)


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
        "question": fields["question"],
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
    return accepted_texts(fields["target"])
