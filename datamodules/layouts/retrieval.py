"""The layouts that retrieval encoders learn from.

A record's inputs are its `query`. Its target has `positives`, their `gains` and `negatives`.
"""

from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import Any

from tensorcode import checks
from tensorcode.files import blaming, fingerprint
from tensorcode.limits import MAX_CANDIDATES
from tensorcode.tools.retrieval_encoder import checked_feedback

from ..reading import (
    Columns,
    FileReading,
    LeftOut,
    Row,
    Source,
    Unclear,
    is_blank,
    read_number,
    read_value,
)
from ..reading.plan import Plan, blank_reason
from ..reading.verdicts import truth
from ..record import Record
from .beir import Beir
from .experiences import feedback_of, is_experience
from .fields import row_record
from .hotpotqa import is_hotpotqa, parse_question
from .leaks import Leaks
from .squad import is_squad, squad_rows

COLUMNS = {
    "query": ("anchor", "question", "sentence1", "claim", "text"),
    "positives": (
        *("positive", "pos", "positive_passages", "positive_ctxs", "document", "passage"),
        *("context", "answer", "sentence2"),
    ),
    "negatives": (
        *("negative", "neg", "negative_passages", "hard_negative_ctxs"),
        *("hard_negative", "hard_negatives"),
    ),
    "relevance": ("relevant", "is_relevant", "label", "score", "is_duplicate"),
    **dict.fromkeys(("documents", "source", "group", "weight", "id"), ()),
}
OUTRANKS = {
    "query": ("claim", "text"),
    **dict.fromkeys(("anchor", "question"), ("text",)),
    "positive": ("document", "passage", "context", "answer"),
    **dict.fromkeys(("document", "passage", "context"), ("answer",)),
}


def retrieval_records(
    source: Source, columns: Mapping[str, str], *, labelled: bool = True
) -> Iterator[Record]:
    """Checked records. Unless `labelled`, all that a row names are `documents` to be ranked."""
    if beir := Beir.find(source):
        yield from beir.records(source)
        return
    records = _records(source, Columns(COLUMNS, columns, OUTRANKS, imitates=True), labelled)
    yield from _with_unrelated_as_negatives(records, source.plan) if labelled else records


def _records(source: Source, wanted: Columns, labelled: bool) -> Iterator[Record]:
    first = source.first(wanted)
    if is_experience(first):
        rows = _experience_rows(source)
    elif is_hotpotqa(first):
        rows = source.each(source.published("HotpotQA", wanted), _hotpotqa_row)
    elif is_squad(first):
        rows = map(_squad_row, squad_rows(source))
    else:
        leaks = Leaks(source)
        for file in source.planned(wanted, labelled):
            yield from _file_records(file, leaks)
        leaks.finish()
        return
    yield from source.each(rows, lambda row: _record(row, labelled, 1.0))


def _file_records(file: FileReading, leaks: Leaks) -> Iterator[Record]:
    least, column = file.source.options.min_score, file.column("relevance") or ""
    file.schema.also_read |= dict.fromkeys(_numbered(file.schema.names), "negatives")

    def convert(row: Row) -> Record:
        gain = _gain(row.fields.get("relevance"), column, least) if file.labelled else 1.0
        if gain is None and column:
            raise LeftOut(blank_reason(column))
        record = _record(row, file.labelled, 1.0 if gain is None else gain)
        if record.target and record.target["gains"][0] > 0:
            leaks.check(record.inputs["query"], record.target["positives"][0], row.place)
        return record

    return file.records(convert, "query", *("positives",) * file.labelled)


def _numbered(names: Iterable[str]) -> list[str]:
    """sentence-transformers writes several negatives as negative_1, negative_2 and so on."""
    return [name for name in names if name[:9] == "negative_" and name[9:].isdecimal()]


def _hotpotqa_row(row: Row) -> Row:
    question = parse_question(row)
    texts = [paragraph.titled for paragraph in question.paragraphs]
    fields = {
        "id": question.id,
        "query": question.question,
        "positives": [texts[index] for index in question.gold],
        "negatives": [text for index, text in enumerate(texts) if index not in question.gold],
    }
    return row._replace(fields=fields)


def _squad_row(row: Row) -> Row:
    """Questions on one paragraph share a split."""
    asked, paragraph = row.fields, row.fields["context"]
    fields = {"id": asked["id"], "query": asked["input"], "positives": [paragraph]}
    return row._replace(fields=fields | {"group": fingerprint(paragraph)[:16]})


def _experience_rows(source: Source) -> Iterator[Row]:
    for inputs, targets, giver, place in feedback_of(source, "retrieval"):
        with blaming(place):
            queries, documents, marks = checked_feedback(inputs, targets)
        for query, row in zip(queries, marks, strict=True):
            fields = {
                "positives": [text for text, mark in zip(documents, row, strict=True) if mark],
                "negatives": [text for text, mark in zip(documents, row, strict=True) if not mark],
            }
            yield Row(fields | {"query": query, "source": giver}, place, typed=True)


def _record(row: Row, labelled: bool, gain: float) -> Record:
    fields = row.fields
    query = checks.text(fields["query"], "query")
    positives = _texts(fields.get("positives"), "positives")
    negatives = [t for n in ("negatives", *_numbered(fields)) for t in _texts(fields.get(n), n)]
    if not labelled:
        documents = _texts(fields.get("documents"), "documents") + positives + negatives
        return row_record(row, {"query": query, "documents": documents}, None)
    if not positives:
        raise LeftOut("with no positive")
    target = {"positives": positives, "gains": [gain] * len(positives), "negatives": negatives}
    return row_record(row, {"query": query}, target)


def _with_unrelated_as_negatives(records: Iterator[Record], plan: Plan) -> Iterator[Record]:
    """A pair marked as unrelated is a negative of the neighbouring pairs with its query."""
    for _, run in groupby(records, lambda record: record.inputs["query"]):
        related, unrelated = [], []
        for record in run:
            if record.target["gains"][0] > 0:
                related.append(record)
            else:
                unrelated += record.target["positives"]
                place = record.place
        for index, record in enumerate(related):
            record.target["negatives"] += unrelated[index :: len(related)]
        if not related:
            plan.leave_out("unrelated, with no related pair beside them", place, len(unrelated))
        yield from related


def _gain(value: Any, column: str, least: float | None) -> float | None:
    """0 for an unrelated pair. Only the user knows where on a scale a match begins."""
    if is_blank(value):
        return None
    said = truth(value)
    if said is not None and (least is None or not str(value).strip()[-1].isdigit()):
        return float(said)
    score = read_number(value, f"{column} (ignore it with data.columns.relevance=null)")
    if least is None and score not in (-1, 0, 1):
        raise Unclear(
            f"{column!r} holds graded scores, such as {score:g}. Say which is the lowest of a "
            "match with data.min_score=NUMBER, or take all for matches with "
            "data.columns.relevance=null"
        )
    return (score if score > 0 else 1.0) if score >= (1 if least is None else least) else 0.0


def _texts(cell: Any, field: str) -> list[str]:
    """From a text, a list of texts, or passages with a `text` and perhaps a `title`."""
    if is_blank(cell):
        return []
    value = read_value(cell, field)
    if isinstance(cell, str) and (value is cell or not _is_list_of_texts(value)):
        return [checks.text(cell, field)]  # also a document that happens to be JSON
    entries = checks.items(value if isinstance(value, list) else [value], field, 0, MAX_CANDIDATES)
    return [_text(entry, f"{field}[{index}]") for index, entry in enumerate(entries)]


def _is_list_of_texts(value: Any) -> bool:
    entries = value if isinstance(value, list) else [None]
    return all(isinstance(e, str) or (isinstance(e, dict) and "text" in e) for e in entries)


def _text(entry: Any, field: str) -> str:
    if not isinstance(entry, Mapping):
        return checks.text(entry, field)
    text, title = checks.text(entry.get("text"), f"{field}.text"), entry.get("title")
    return text if is_blank(title) else f"{checks.text(title, f'{field}.title')} {text}"
