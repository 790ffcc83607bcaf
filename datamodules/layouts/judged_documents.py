"""A retriever's rows as ranking feedback: each query's own positives among its own negatives."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from tensorcode.checks import Json
from tensorcode.errors import InputError

from ..reading import Row, Source
from ..reading.columns import is_among
from ..record import Record
from .retrieval import COLUMNS, retrieval_records

_ADVICE = "tool=reranker mines negatives, and measures a ranker on a retriever's top results"


def refuse_beir(source: Source) -> None:
    if source.path and (source.path / "qrels").is_dir():
        raise InputError(f"{source.label} is a BEIR folder, which lists no candidates. {_ADVICE}")


def lists_documents(row: Row) -> bool:
    """Whether a row, under its own column names, has a query with positives and negatives."""
    query = ("query", "anchor", "question")
    positive = ("positives", *(name for name in COLUMNS["positives"] if name.startswith("pos")))
    negative = ("negatives", "negative_1", *COLUMNS["negatives"])
    has_each = (any(is_among(n, own) for n in row.fields) for own in (query, positive, negative))
    return all(has_each) and not any(is_among(n, ("target", "label")) for n in row.fields)


def judged_records(source: Source, columns: Mapping[str, str], labelled: bool) -> Iterator[Record]:
    records = retrieval_records(source, columns, labelled=labelled)
    return source.each(records, _as_feedback if labelled else as_given)


def ranking_inputs(query: str, documents: list[str]) -> Json:
    """Each document's id is its place."""
    hypotheses = [{"id": str(number), "text": text} for number, text in enumerate(documents)]
    return {"question": query, "hypotheses": hypotheses}


def as_given(record: Record) -> Record:
    if not (documents := record.inputs.get("documents")):
        raise InputError("the row has no `documents` to put in order")
    return replace(record, inputs=ranking_inputs(record.inputs["query"], documents))


def _as_feedback(record: Record) -> Record:
    gains = dict(zip(record.target["positives"], record.target["gains"], strict=True))
    # Sorted, as a tie goes to the first candidate, which must not always be the right one.
    documents = sorted({*gains, *record.target["negatives"]})
    if len(documents) == len(gains):
        raise InputError(f"the row has no negative. {_ADVICE}")
    shares = [gains.get(text, 0) / sum(gains.values()) for text in documents]
    return replace(record, inputs=ranking_inputs(record.inputs["query"], documents), target=shares)
