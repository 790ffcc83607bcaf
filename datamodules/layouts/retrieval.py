"""The layouts that retrieval encoders learn from.

A record's inputs are its `query`. Its target has `positives`, their `gains` and `negatives`.
"""

import logging
from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import Any

from tensorcode import checks
from tensorcode.files import blaming, fingerprint
from tensorcode.limits import MAX_CANDIDATES
from tensorcode.tools.retrieval_encoder import checked_feedback

from ..reading import Columns, Row, Source, is_blank, read_number, read_value
from ..record import Record
from .beir import Beir
from .experiences import feedback_of, is_experience
from .fields import require_mapped, row_record
from .hotpotqa import is_hotpotqa, parse_question
from .squad import is_squad, squad_rows

log = logging.getLogger(__name__)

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
PREFERRED = ("anchor", "question", "positive", "document", "passage", "context")
_YES_OR_NO = {"true": 1, "yes": 1, "false": 0, "no": 0}


def retrieval_records(
    source: Source, columns: Mapping[str, str], *, labelled: bool = True
) -> Iterator[Record]:
    """Checked records. Unless `labelled`, all that a row names are `documents` to be ranked."""
    if beir := Beir.find(source):
        yield from beir.records()
        return
    wanted = Columns(COLUMNS, columns, PREFERRED)
    records = (_record(row, wanted, labelled) for row in _rows(source, wanted, labelled))
    yield from _with_unrelated_as_negatives(records) if labelled else records


def _rows(source: Source, wanted: Columns, labelled: bool) -> Iterator[Row]:
    first = source.first(wanted)
    if is_experience(first):
        return _experience_rows(source)
    if is_hotpotqa(first):
        return map(_hotpotqa_row, source.rows())
    if is_squad(first):
        return (_squad_row(question) for row in source.rows() for question in squad_rows(row))
    require_mapped(source, wanted, labelled)
    return source.rows(wanted)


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


def _record(row: Row, wanted: Columns, labelled: bool) -> Record:
    wanted.require(row, "query", *("positives",) * labelled)
    fields = row.fields
    # sentence-transformers writes several negatives as negative_1, negative_2 and so on.
    numbered = [name for name in fields if name.rstrip("0123456789") == "negative_"]
    with blaming(row.place):
        query = checks.text(fields["query"], "query")
        positives = _texts(fields.get("positives"), "positives")
        negatives = [t for name in ("negatives", *numbered) for t in _texts(fields.get(name), name)]
        if not labelled:
            documents = _texts(fields.get("documents"), "documents") + positives + negatives
            return row_record(row, {"query": query, "documents": documents}, None)
        gain = _gain(fields.get("relevance"))
        target = {
            "positives": checks.items(positives, "positives", minimum=1),
            "gains": [gain] * len(positives),
            "negatives": negatives,
        }
        return row_record(row, {"query": query}, target)


def _with_unrelated_as_negatives(records: Iterator[Record]) -> Iterator[Record]:
    """A pair marked as unrelated is a negative of the neighbouring pairs with its query."""
    left_out, place = 0, ""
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
        left_out += 0 if related else len(unrelated)
        yield from related
    if left_out:
        log.warning(
            "left out %d unrelated pairs with no related one beside them (see %s)", left_out, place
        )


def _gain(value: Any) -> float:
    if is_blank(value):
        return 1.0
    field = "relevance (ignore this column with data.columns.relevance=null)"
    return read_number(_YES_OR_NO.get(str(value).strip().lower(), value), field)


def _texts(cell: Any, field: str) -> list[str]:
    """From a text, a list of texts, or passages with a `text` and perhaps a `title`."""
    if is_blank(cell):
        return []
    value = read_value(cell, field)
    if isinstance(cell, str) and not _is_list_of_texts(value):
        value = cell  # a document that happens to be JSON
    entries = checks.items(value if isinstance(value, list) else [value], field, 0, MAX_CANDIDATES)
    return [_text(entry, f"{field}[{index}]") for index, entry in enumerate(entries)]


def _is_list_of_texts(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(entry, str) for entry in value)


def _text(entry: Any, field: str) -> str:
    if not isinstance(entry, Mapping):
        return checks.text(entry, field)
    text, title = checks.text(entry.get("text"), f"{field}.text"), entry.get("title")
    return text if is_blank(title) else f"{checks.text(title, f'{field}.title')} {text}"
