"""The layouts that Investigators and Decisions learn from."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.files import blaming
from tensorcode.text.spreadsheet import unguarded
from tensorcode.tools.ranking_inputs import HYPOTHESES, checked_case, feedback_target

from ..reading import Columns, FileReading, Row, Source, Unclear, is_blank, read_value
from ..reading.columns import is_among
from ..record import Record
from . import ranking
from .experiences import feedback_of, is_experience
from .fields import OPTIONAL_COLUMNS, row_record, table_evidence
from .hotpotqa import is_hotpotqa, parse_question
from .judged_documents import judged_records, lists_documents, refuse_beir
from .labels import LabelLayout, LabelReader
from .openbookqa import is_openbookqa, openbookqa_fields

_TEXTS = (
    *("sentence", "utterance", "message", "content", "body", "review", "comment", "tweet"),
    *("ticket", "description", "document"),
)
_CLASSES = (
    *("category", "class", "intent", "topic", "sentiment", "tag", "stance", "emotion"),
    *("polarity", "cats"),
)
_SECOND_TEXTS = ("text_pair", "text_b", "text2", "sentence2", "question2")
COLUMNS = {
    "question": (
        *("text", "query", "input", "prompt", "text_a", "text1", "sentence1", "question1"),
        *_TEXTS,
    ),
    "target": ("label_text", "label_name", "label", "labels", *_CLASSES),
    "hypotheses": (),
    "conversation_context": (),
    **OPTIONAL_COLUMNS,
    "evidence": (*OPTIONAL_COLUMNS["evidence"], *_SECOND_TEXTS),
}
# Label names win over label numbers, as the tool reads them. A `target` may be a text's topic.
OUTRANKS = {
    "question": ("comment", "ticket"),
    "text": _TEXTS,
    "target": (),
    "label_text": ("label_name", "label", "labels", *_CLASSES),
    "label_name": ("label", "labels", *_CLASSES),
    "label": ("labels", *_CLASSES),
}
_MOST_CLASSES = 10


def feedback_records(
    source: Source,
    columns: Mapping[str, str],
    *,
    labelled: bool = True,
    layout: LabelLayout | None = None,
    labels: Sequence[Json] = (),
) -> Iterator[Record]:
    """Checked records. Those of a labelled table have no hypotheses, and the label as target.

    `labels` are those of the tool that any experiences were captured on.
    """
    wanted = Columns(COLUMNS, columns, OUTRANKS)
    refuse_beir(source)
    first = source.first(wanted)
    if is_experience(first):
        yield from _experience_records(source, labels)
    elif is_hotpotqa(first):
        rows = source.published("HotpotQA", wanted)
        yield from source.each(rows, lambda row: _own(_hotpotqa_row(row, labelled), labelled))
    elif lists_documents(first) and not columns.get("target"):
        yield from judged_records(source, columns, labelled)
    elif is_openbookqa(first):
        rows = source.published("OpenBookQA", wanted)
        yield from source.each(
            rows, lambda row: _own(row._replace(fields=openbookqa_fields(row)), labelled)
        )
    else:
        reader = LabelReader(source.plan, layout or LabelLayout())
        for file in source.planned(wanted, labelled):
            yield from _file_records(file, reader)


def _experience_records(source: Source, labels: Sequence[Json]) -> Iterator[Record]:
    """Feedback to a classifier becomes a row of its table."""
    for given, target, giver, place in feedback_of(source, "rank"):
        with blaming(place):
            inputs = {"question": given} if isinstance(given, str) else given
            ids = checked_case(inputs, HYPOTHESES, needs_candidates=False).candidate_ids
            known = [label["id"] for label in labels]
            if not (ids or known or isinstance(target, str)):
                raise InputError("the target is not a label's name; give the tool as init_from")
            if ids or not isinstance(target, str):
                indices, shares = feedback_target(target, ids or known)
                if ids in ([], known) and shares == [1]:
                    inputs.pop("hypotheses", None)
                    target = known[indices[0]]
                elif not ids:
                    inputs["hypotheses"] = list(labels)
        kept = {name: value for name, value in inputs.items() if name in HYPOTHESES.inputs}
        yield Record(kept, target, place, giver)


def _own(row: Row, labelled: bool) -> Record:
    return ranking.own_record(row, HYPOTHESES, feedback_target, labelled)


def _hotpotqa_row(row: Row, labelled: bool) -> Row:
    question = parse_question(row)
    gold, count = question.gold, len(question.paragraphs)
    if labelled and not gold:
        raise InputError("supporting_facts names no paragraph of the context")
    fields = {
        "id": question.id,
        "question": question.question,
        "hypotheses": [
            {"id": f"paragraph-{number}", "text": paragraph.titled}
            for number, paragraph in enumerate(question.paragraphs, 1)
        ],
        "target": [(i in gold) / len(gold) for i in range(count)] if gold else None,
    }
    return row._replace(fields=fields)


def _file_records(file: FileReading, labels: LabelReader) -> Iterator[Record]:
    one_hot = [] if file.column("hypotheses") else labels.one_hot_columns(file)
    labelled, needs = file.labelled, ("question", *("target",) * (file.labelled and not one_hot))
    file.require(*needs, advice=_where_labels_go(file))
    file.is_ours = has_own = bool(file.column("hypotheses"))
    if labelled and not has_own:
        _refuse_topic_as_label(file)
    if (second := file.column("evidence")) and is_among(second, _SECOND_TEXTS):
        file.plan.choose(f"{second!r} is the second text of each pair.")
    text_column = file.column("question") or "question"
    of_row, of_cell = labels.of_columns(one_hot), labels.of_file(file)

    def convert(row: Row) -> Record:
        fields = row.fields
        if labelled and ("hypotheses" in fields) != has_own:
            raise InputError("some records have the field 'hypotheses', and others lack it")
        if "hypotheses" in fields:
            return _own(row, labelled)
        _refuse_near_misses(tuple(fields))
        inputs: Json = {"question": unguarded(checks.text(fields["question"], text_column))}
        if "evidence" in fields and (evidence := table_evidence(fields["evidence"])):
            inputs["evidence"] = evidence
        if "conversation_context" in fields and not is_blank(fields["conversation_context"]):
            inputs["conversation_context"] = read_value(fields["conversation_context"], "a turn")
            checked_case(inputs, HYPOTHESES, needs_candidates=False)
        return row_record(row, inputs, of_row(row) if one_hot else of_cell(fields.get("target")))

    return file.records(convert, *needs)


def _where_labels_go(file: FileReading) -> str:
    """For a file of bare texts."""
    tabbed = "put a tab between label and text, and set data.header=[label,text]"
    if any(str(text).startswith("__label__") for text in file.schema.cells("text")):
        return f"The lines are in fastText's layout, each with its label in front: {tabbed}"
    if file.source.listing.class_root:
        return "Put each document in a folder that is named after its class"
    return (
        f"If each line starts with its label, {tabbed}. If texts and labels lie line by line in "
        "two parallel files, join them as the columns of one table"
    )


def _refuse_topic_as_label(file: FileReading) -> None:
    """In stance data the `target` is what each text speaks of, and another column is its label."""
    schema, column = file.schema, file.column("target") or ""
    if "target" in schema.wanted.chosen or not is_among(column, ("target", "topic")):
        return
    pairs = list(zip(schema.cells(column), schema.cells(file.column("question")), strict=True))
    named = sum(len(str(one)) > 2 and str(one).lower() in str(text).lower() for one, text in pairs)
    others = [
        name
        for name in schema.names
        if name not in schema.held and not schema.is_unwanted(name)
        if 1 < len(set(map(str, schema.cells(name)))) <= min(_MOST_CLASSES, len(pairs) / 2)
    ]
    if others and named > len(pairs) / 2:
        with file.deciding():
            raise schema.wanted.rivalry("target", [column, *others])


@lru_cache(maxsize=256)
def _refuse_near_misses(names: tuple[str, ...]) -> None:
    """Other columns are ignored, but `evidences` was surely meant to be read."""
    inputs = ("evidence", "hypotheses")
    for name in names:
        if name not in inputs and difflib.get_close_matches(name.lower(), inputs, cutoff=0.88):
            unknown = checks.unknown_names("input fields", [name], HYPOTHESES.inputs)
            raise Unclear(f"{unknown}. To pass it over, set data.ignore_columns=[{name}]")
