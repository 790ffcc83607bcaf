"""BEIR folders: `corpus`, `queries` and `qrels/<split>`, each in any readable format."""

from collections.abc import Collection, Iterator
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

from tensorcode import checks
from tensorcode.errors import InputError
from tensorcode.files import blaming

from ..reading import Columns, Options, Row, Source, is_blank, read_number
from ..reading.folders import Listing, data_files
from ..reading.request import SPLIT_NAMES
from ..record import Record

_TEXTS = Columns(
    {"id": ("_id", "doc_id"), "title": (), "text": ("document", "passage", "content", "body")}
)
_JUDGEMENTS = Columns({"query-id": ("qid",), "corpus-id": ("doc-id",), "score": ("relevance",)})


@dataclass(frozen=True)
class Beir:
    judgements: Path
    queries: Path
    corpus: Path

    @classmethod
    def find(cls, source: Source) -> "Beir | None":
        """From the folder, or from one of the files in its `qrels`."""
        path = source.path
        if path and path.is_file() and path.parent.name == "qrels":
            folder, judgements = path.parent.parent, path
        elif path and (path / "qrels").is_dir():
            folder, judgements = path, _file_named(path / "qrels", SPLIT_NAMES[source.split])
        else:
            return None
        beir = cls(judgements, _file_named(folder, ["queries"]), _file_named(folder, ["corpus"]))
        source.listing = Listing(list(astuple(beir)), root=folder)  # all three are hashed
        return beir

    def records(self, source: Source) -> Iterator[Record]:
        """One for each query with a relevant document. Documents judged 0 are its negatives.

        `own` is the document that has the query's id, which BEIR drops from that query's results.
        """
        plan, options = source.plan, Options(encoding=source.options.encoding)
        plan.layout, judged = "BEIR", self._judged(options)
        queries = _texts_by_id(Source(self.queries, options=options), judged)
        named = {*judged, *(id_ for found in judged.values() for id_ in found)}
        documents = _texts_by_id(Source(self.corpus, options=options), named)
        least = source.options.min_score or 0
        for query, found in judged.items():
            gains: dict[str, float] = {}
            for document, (gain, place) in found.items():
                if not queries.get(query):
                    plan.leave_out("judging a query that is missing or blank", place)
                elif not documents.get(document):
                    plan.leave_out("judging a document that is missing or blank", place)
                else:
                    gains[documents[document]] = max(gain, gains.get(documents[document], gain))
            if positives := {
                text: gain for text, gain in gains.items() if gain > 0 and gain >= least
            }:
                target = {
                    "positives": list(positives),
                    "gains": list(positives.values()),
                    "negatives": [text for text in gains if text not in positives],
                    "own": documents.get(query, ""),
                }
                yield Record({"query": queries[query]}, target, place, id=query)

    def _judged(self, options: Options) -> dict[str, dict[str, tuple[float, str]]]:
        judged: dict[str, dict[str, tuple[float, str]]] = {}
        for row in Source(self.judgements, options=options).rows(_JUDGEMENTS):
            with blaming(row.place):
                fields = checks.fields(row.fields, "the row", ("query-id", "corpus-id", "score"))
                gain = read_number(fields["score"], "score")
            judged.setdefault(str(fields["query-id"]), {})[str(fields["corpus-id"])] = (
                gain,
                row.place,
            )
        return judged


def corpus_texts(source: Source) -> Iterator[str]:
    """The documents of a file of texts, each after its title if it has one."""
    return filter(None, map(_titled, _text_rows(source)))


def _text_rows(source: Source) -> Iterator[Row]:
    """No row of a corpus is an example, so nothing in it is a verdict."""
    return (row for file in source.planned(_TEXTS) for row in file.rows(judged=False))


def _titled(row: Row) -> str:
    with blaming(row.place):
        fields: dict[str, Any] = checks.fields(row.fields, "the document", ["text"])
        parts = [key for key in ("title", "text") if not is_blank(fields.get(key))]
        return " ".join(checks.text(fields[key], key) for key in parts)


def _texts_by_id(source: Source, wanted: Collection[str]) -> dict[str, str]:
    rows = _text_rows(source)
    return {id_: _titled(row) for row in rows if (id_ := str(row.fields.get("id"))) in wanted}


def _file_named(folder: Path, names: Collection[str]) -> Path:
    for path in data_files(folder):
        if path.name.split(".")[0] in names:
            return path
    raise InputError(f"{folder} is part of a BEIR folder but has no {' or '.join(names)} file")
