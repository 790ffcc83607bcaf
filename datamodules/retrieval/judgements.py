"""A split's queries, and what is known about how they relate to a corpus."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array

from tensorcode.checks import Json
from tensorcode.networks.batches import Array, Ragged, TokenRows
from tensorcode.tools.retrieval_encoder import RetrievalEncoder

from ..coverage import TokenCounts
from ..record import Record
from ..record_store import chunks, weights_of
from ..tables import Table, TableWriter
from .corpus import Corpus, text_key


def write_queries(records: Iterable[Record], encoder: RetrievalEncoder, folder: Path) -> Json:
    """One row a record, naming documents by key so that any corpus can resolve them."""
    counts = TokenCounts(encoder.tokenizer.unknown_id)
    with TableWriter(folder / "rows.arrow") as table:
        for chunk in chunks(records):
            queries = [record.inputs["query"] for record in chunk]
            tokens = TokenRows.of(encoder.tokenize(queries, "query"), np.int32)
            ids = tokens.ids
            counts.add(queries, tokens)
            table.append(
                ids=ids,
                cost=ids.lengths,
                key=np.array([text_key(query) for query in queries], np.uint64),
                own=np.array([text_key(_own_text(record)) for record in chunk], np.uint64),
                positives=_document_keys(chunk, "positives"),
                negatives=_document_keys(chunk, "negatives"),
                gains=Ragged.of([record.target["gains"] for record in chunk], np.float32),
                weight=weights_of(chunk),
            )
    return counts.facts()


def _own_text(record: Record) -> str:
    """BEIR tells a query's own document by its id."""
    return str(record.target.get("own", record.inputs["query"]))


def _document_keys(records: list[Record], field: str) -> Ragged:
    return Ragged.of([list(map(text_key, record.target[field])) for record in records], np.uint64)


class Judgements:
    """Rows that repeat a query share all its positives."""

    def __init__(self, table: Table, corpus: Corpus) -> None:
        self.corpus = corpus
        self.tokens = table.ragged("ids")
        self.weights = table.array("weight")
        keys, positives, negatives = (
            table.array("key"),
            *map(table.ragged, ("positives", "negatives")),
        )
        _, self.distinct_rows, self._query = np.unique(keys, return_index=True, return_inverse=True)
        #: The row and the document of each (query, positive) pair.
        self.pair_rows = np.repeat(np.arange(len(keys)), positives.lengths)
        self.pair_documents = corpus.find(positives.values)
        self.negatives = Ragged(corpus.find(negatives.values), negatives.offsets)
        #: The document that is the query itself, or -1. It is neither right nor wrong.
        self.own_documents = corpus.find(table.array("own"))
        cells = self._query[self.pair_rows] * len(corpus) + self.pair_documents
        cells, once = np.unique(cells, return_index=True)
        self._gains = csr_array(
            (table.ragged("gains").values[once], np.divmod(cells, len(corpus))),
            shape=(len(self.distinct_rows), len(corpus)),
        )

    def relevant(self, rows: Array) -> tuple[Ragged, Ragged]:
        """Each row's relevant documents, and their gains."""
        found = self._gains[self._query[rows]]
        return Ragged(found.indices, found.indptr), Ragged(found.data, found.indptr)

    def never_negative(self, rows: Array, documents: Array) -> Array:
        """[rows, documents]: true for a known positive and for the query's own text."""
        known: Array = self._gains[self._query[rows]][:, documents].toarray() > 0
        known |= self.own_documents[rows, None] == documents
        return known
