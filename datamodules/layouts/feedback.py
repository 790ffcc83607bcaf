"""The layouts that Investigators and Decisions learn from."""

import difflib
import json
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.files import blaming
from tensorcode.tools.ranking_inputs import HYPOTHESES, checked_case, feedback_target

from ..reading import Columns, Row, Source, is_blank
from ..record import Record
from . import ranking
from .experiences import is_experience
from .fields import OPTIONAL_COLUMNS, require_mapped, row_record, table_evidence
from .hotpotqa import is_hotpotqa, parse_question
from .openbookqa import is_openbookqa, openbookqa_fields

COLUMNS = {
    "question": (
        *("text", "sentence", "utterance", "query", "message", "input", "content", "body"),
        *("review", "comment", "tweet", "ticket", "description", "document", "prompt"),
    ),
    "target": (
        *("label_text", "label_name", "label", "labels", "category", "class", "intent"),
        *("topic", "sentiment", "tag"),
    ),
    "hypotheses": (),
    **OPTIONAL_COLUMNS,
}
# Label names win over label numbers, as the tool reads them.
PREFERRED = ("text", "label_text", "label_name", "label")


def feedback_columns(mapping: Mapping[str, str]) -> Columns:
    return Columns(COLUMNS, mapping, PREFERRED)


def feedback_records(
    source: Source, columns: Mapping[str, str], *, labelled: bool = True
) -> Iterator[Record]:
    """Checked records. Those of a labelled table have no hypotheses, and the label as target."""
    wanted = feedback_columns(columns)
    first = source.first(wanted)
    if is_experience(first):
        yield from ranking.experience_records(source, HYPOTHESES, feedback_target)
    elif is_hotpotqa(first):
        for row in source.rows():
            yield _own(row._replace(fields=_hotpotqa_fields(row, labelled)), labelled)
    elif is_openbookqa(first):
        for row in source.rows():
            with blaming(row.place):
                fields = openbookqa_fields(row)
            yield _own(row._replace(fields=fields), labelled)
    else:
        yield from _records_or_table(source, wanted, first, labelled)


def _own(row: Row, labelled: bool) -> Record:
    with blaming(row.place):
        return ranking.own_record(row, HYPOTHESES, feedback_target, labelled)


def _hotpotqa_fields(row: Row, labelled: bool) -> Json:
    question = parse_question(row)
    gold, count = question.gold, len(question.paragraphs)
    if labelled and not gold:
        raise InputError(f"{row.place}: supporting_facts names no paragraph of the context")
    return {
        "id": question.id,
        "question": question.question,
        "hypotheses": [
            {"id": f"paragraph-{number}", "text": paragraph.titled}
            for number, paragraph in enumerate(question.paragraphs, 1)
        ],
        "target": [(i in gold) / len(gold) for i in range(count)] if gold else None,
    }


def _records_or_table(
    source: Source, wanted: Columns, first: Row, labelled: bool
) -> Iterator[Record]:
    with blaming(first.place):
        names = wanted.matched(first.fields)
    if not labelled and not names and len(first.fields) == 1:
        names = {"question": next(iter(first.fields))}
        wanted = feedback_columns(names)
    require_mapped(source, wanted, labelled)
    for row in source.rows(wanted):
        own = "hypotheses" in row.fields
        if labelled and own != ("hypotheses" in names):
            lacking = first if own else row
            raise InputError(f"{lacking.place}: the record lacks the field 'hypotheses'")
        if own:
            yield _own(row, labelled)
            continue
        wanted.require(row, "question", *("target",) * labelled)
        try:
            yield _table_record(row, names, labelled)
        except InputError as error:  # As `blaming` does, at less cost a row.
            raise InputError(f"{row.place}: {error}") from None


@lru_cache(maxsize=256)
def _refuse_near_misses(names: tuple[str, ...]) -> None:
    """Other columns are ignored, but `evidences` was surely meant to be read."""
    inputs = ("evidence", "hypotheses")
    for name in names:
        if name not in inputs and difflib.get_close_matches(name.lower(), inputs, cutoff=0.88):
            raise checks.unknown_names("input fields", [name], HYPOTHESES.inputs)


def read_label(value: Any, column: str) -> str:
    if isinstance(value, bool | int | float):
        return json.dumps(checks.plain(value, column))
    # One accented letter has two spellings in Unicode, which no reader could tell apart.
    return unicodedata.normalize("NFC", checks.text(value, column).strip())


def unknown_label(label: str, known: Iterable[str]) -> InputError:
    closest = difflib.get_close_matches(label[:80], known, n=1)
    hint = f" (did you mean {closest[0]!r:.60}?)" if closest else ""
    return InputError(
        f"the label {label!r:.60} does not occur in training{hint}. "
        "Add training rows for it, or mend or remove this row."
    )


def _table_record(row: Row, names: Mapping[str, str], labelled: bool) -> Record:
    """`names` has the user's name for each column, for messages."""
    fields = row.fields
    _refuse_near_misses(tuple(fields))
    inputs: Json = {"question": checks.text(fields["question"], names.get("question", "question"))}
    if "evidence" in fields and (evidence := table_evidence(fields["evidence"])):
        inputs["evidence"] = evidence
    if "conversation_context" in fields:
        inputs["conversation_context"] = fields["conversation_context"]
        checked_case(inputs, HYPOTHESES, needs_candidates=False)
    label = fields.get("target")
    absent = not labelled and is_blank(label)
    target = None if absent else read_label(label, names.get("target", "target"))
    return row_record(row, inputs, target)
