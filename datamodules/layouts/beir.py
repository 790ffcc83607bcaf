"""BEIR folders: `corpus`, `queries` and `qrels/<split>`, each in any readable format."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tensorcode import checks
from tensorcode.errors import InputError
from tensorcode.files import blaming

from ..reading import Columns, Row, Source, is_blank, read_number
from ..reading.formats import SPLIT_NAMES, data_files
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
        return cls(judgements, _file_named(folder, ["queries"]), _file_named(folder, ["corpus"]))

    def records(self) -> Iterator[Record]:
        """One for each query with a relevant document. Documents judged 0 are its negatives."""
        judged = self._judged()
        queries = _texts_by_id(self.queries, judged)
        documents = _texts_by_id(self.corpus, {id_ for found in judged.values() for id_ in found})
        for query, found in judged.items():
            gains: dict[str, float] = {}
            for document, (gain, place) in found.items():
                if query not in queries:
                    raise InputError(f"{place}: query-id {query!r:.60} is not in {self.queries}")
                if document not in documents:
                    raise InputError(f"{place}: corpus-id {document!r:.60} is not in {self.corpus}")
                gains[documents[document]] = max(gain, gains.get(documents[document], gain))
            gains.pop("", None)  # a few published corpora hold empty documents
            if positives := {text: gain for text, gain in gains.items() if gain > 0}:
                with blaming(place):
                    inputs = {"query": checks.text(queries[query], "the query's text")}
                target = {
                    "positives": list(positives),
                    "gains": list(positives.values()),
                    "negatives": [text for text in gains if text not in positives],
                }
                yield Record(inputs, target, place, id=query)

    def _judged(self) -> dict[str, dict[str, tuple[float, str]]]:
        judged: dict[str, dict[str, tuple[float, str]]] = {}
        for row in Source(self.judgements).rows(_JUDGEMENTS):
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
    return filter(None, map(_titled, source.rows(_TEXTS)))


def _titled(row: Row) -> str:
    with blaming(row.place):
        fields: dict[str, Any] = checks.fields(row.fields, "the document", ["text"])
        parts = [key for key in ("title", "text") if not is_blank(fields.get(key))]
        return " ".join(checks.text(fields[key], key) for key in parts)


def _texts_by_id(path: Path, wanted: Collection[str]) -> dict[str, str]:
    rows = Source(path).rows(_TEXTS)
    return {id_: _titled(row) for row in rows if (id_ := str(row.fields.get("id"))) in wanted}


def _file_named(folder: Path, names: Collection[str]) -> Path:
    for path in data_files(folder):
        if path.name.split(".")[0] in names:
            return path
    raise InputError(f"{folder} is part of a BEIR folder but has no {' or '.join(names)} file")
