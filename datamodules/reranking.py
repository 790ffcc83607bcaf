"""A retriever's files as lists of documents for a ranker to put in order."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.files import PathLike, fingerprint
from tensorcode.lightning.retrieval.bm25 import Bm25
from tensorcode.networks.batches import Ragged
from tensorcode.networks.layers import evaluating
from tensorcode.networks.weight_changes import weights_digest
from tensorcode.tools.ranker import Ranker
from tensorcode.tools.ranking_inputs import HYPOTHESES, Case, Target

from .cache import code_fingerprint, prepared
from .layouts.beir import Beir, corpus_texts
from .layouts.judged_documents import as_given, ranking_inputs
from .layouts.retrieval import retrieval_records
from .ranking import RankingDataModule
from .reading import Options, Source
from .record import Record
from .record_store import TABLE, RecordSet, chunks, write_records
from .retrieval.corpus import text_key
from .tables import Table

_MOST_POSITIVES = 8  # in one training list
_QUERIES_AT_ONCE = 64


@dataclass
class _Corpus:
    texts: list[str]
    numbers: dict[int, int]  # by `text_key`
    search: Callable[[list[str]], Tensor]
    #: The gain of each relevant document, by the `text_key` of a query, which rows may repeat.
    gains: dict[int, dict[int, float]] = field(default_factory=dict)

    def find(self, texts: list[str]) -> list[int]:
        return list(dict.fromkeys(self.numbers[text_key(text)] for text in texts))


class RerankingDataModule(RankingDataModule):
    """The tool's retrieval encoder searches, or BM25 if it has none.

    A training list has the positives, the file's negatives, and wrong ones from the `top` results.
    Any other list is just those results, in order. A target has their `gains`, and the `missed`.
    """

    keys = HYPOTHESES

    def __init__(
        self,
        *sources: Any,
        corpus: PathLike | None = None,
        top: int = 20,
        negatives: int = 7,
        **options: Any,
    ) -> None:
        super().__init__(*sources, **options)
        self.extra_corpus = None if corpus is None else self._file(corpus)
        self.top = checks.integer(top, "data.top", 2, 1_000)
        self.negatives = checks.integer(negatives, "data.negatives", 1, 1_000)
        self._lists: dict[str, RecordSet] = {}
        self._searched: dict[str, Json] = {}

    def _file(self, name: PathLike) -> Source:
        return Source(name, options=Options(encoding=self.reading_options.encoding))

    def source(self, name: str, split: str, *, in_step: bool = False) -> Source:
        source = super().source(name, split, in_step=in_step)
        Beir.find(source)  # which lists its files
        return source

    def _stored(self, sources: Any) -> RecordSet:
        stored = super()._stored(sources)
        if self.extra_corpus:
            return replace(stored, sha256=fingerprint([stored.sha256, self.extra_corpus.sha256()]))
        return stored

    def read(self, source: Source, *, labelled: bool = True) -> Iterator[Record]:
        records = retrieval_records(source, self.columns, labelled=labelled)
        return records if labelled else source.each(records, as_given)

    def records(self, split: str, rows: Any = None) -> Iterator[Record]:
        lists = self._lists[split]
        return iter(lists) if rows is None else lists.at(rows)

    def target_of(self, record: Record, case: Case) -> Target:
        gains = np.array(record.target["gains"])
        right = np.flatnonzero(gains)
        return Target(right.tolist(), (gains[right] / gains.sum()).tolist())

    def encoding_key(self) -> Any:
        return [super().encoding_key(), [lists.identity for lists in self._lists.values()]]

    def attach(self, tool: Ranker) -> None:
        self.load_records()
        self.tool, self._lists, self._searched = tool, {}, {}
        opened: dict[str, _Corpus] = {}  # splits that share a corpus embed it once
        retriever = self._encoder and [
            tool.config["retrieval_encoder"],
            weights_digest(self._encoder),
        ]
        for split, stored in self.record_sets.items():
            key = [code_fingerprint(self), split, stored.identity, stored.sha256, retriever]
            write = partial(self._write_lists, split, opened)
            settings = [self.top, self.negatives, self.seed] if split == "train" else [self.top]
            folder, self._searched[split] = prepared(self.cache_dir, key + settings, write)
            table = Table(folder / TABLE)
            self._lists[split] = RecordSet(table, np.arange(len(table)), "", stored.label)
        super().attach(tool)
        for split, facts in self._searched.items():
            self.encoded[split].facts.update(facts)

    @property
    def _encoder(self) -> Any:
        return getattr(self.tool, "episodic_encoder", None)

    def _write_lists(self, split: str, opened: dict[str, _Corpus], folder: Path) -> Json:
        corpus, stored = self._corpus(split, opened), self.record_sets[split]
        corpus = replace(corpus, gains={})
        for record in stored:
            known = corpus.gains.setdefault(text_key(record.inputs["query"]), {})
            for text, gain in zip(record.target["positives"], record.target["gains"], strict=True):
                known[corpus.numbers[text_key(text)]] = gain
        generator = np.random.default_rng(self.seed) if split == "train" else None

        def lists() -> Iterator[Record]:
            for chunk in chunks(stored, _QUERIES_AT_ONCE):
                scores = corpus.search([record.inputs["query"] for record in chunk])
                best = scores.topk(min(self.top + 1, scores.shape[1])).indices.tolist()
                for record, found in zip(chunk, best, strict=True):
                    yield self._listed(record, found, corpus, generator)

        write_records(lists(), folder, stored.label, lambda _: "", lambda _: "")
        return {"queries": len(corpus.gains), "documents_searched": len(corpus.texts)}

    def _listed(
        self, record: Record, found: list[int], corpus: _Corpus, draws: np.random.Generator | None
    ) -> Record:
        query = record.inputs["query"]
        gains, own = corpus.gains[text_key(query)], record.target.get("own", query)
        itself = corpus.numbers.get(text_key(own))
        listed = [number for number in found if number != itself or number in gains][: self.top]
        if draws:
            right = draws.permutation(corpus.find(record.target["positives"]))[:_MOST_POSITIVES]
            pools = (corpus.find(record.target["negatives"]), listed)
            drawn = dict.fromkeys(n for pool in pools for n in draws.permutation(pool).tolist())
            wrong = [number for number in drawn if number not in gains][: self.negatives]
            if not wrong:
                raise InputError(f"{record.place}: every document is a positive; give negatives")
            listed = draws.permutation([*right, *wrong]).tolist()
        target = {
            "gains": [gains.get(number, 0) for number in listed],
            "missed": [gain for number, gain in gains.items() if number not in listed],
        }
        return replace(
            record, inputs=ranking_inputs(query, [corpus.texts[n] for n in listed]), target=target
        )

    def _corpus(self, split: str, opened: dict[str, _Corpus]) -> _Corpus:
        """A BEIR folder's corpus or else all that the split's file names, and `data.corpus`."""
        stored = self.record_sets[split]
        beirs = list(map(Beir.find, self.sources_of(split if split in self.sources else "train")))
        files = [self._file(beir.corpus) for beir in beirs if beir]
        files += [self.extra_corpus] if self.extra_corpus else []
        whole = RecordSet(stored.table, np.arange(0 if all(beirs) else len(stored.table)), "", "")
        key = fingerprint([[file.sha256() for file in files], len(whole) and whole.identity])
        if key not in opened:
            named = (text for r in whole for text in r.target["positives"] + r.target["negatives"])
            distinct = {text_key(text): text for text in chain(named, *map(corpus_texts, files))}
            texts, numbers = list(distinct.values()), {k: n for n, k in enumerate(distinct)}
            opened[key] = _Corpus(texts, numbers, self._search(texts))
        return opened[key]

    def _search(self, documents: list[str]) -> Callable[[list[str]], Tensor]:
        if self._encoder is None:
            return Bm25(documents).scores
        encoder = self._encoder

        def vectors(texts: list[str], role: str) -> Tensor:
            with evaluating(encoder):
                parts = (encoder.tokenize(some, role) for some in chunks(texts, 8192))
                return torch.cat([encoder.vectors(Ragged.of_ids(part)) for part in parts])

        searched = vectors(documents, "document")
        return lambda queries: vectors(queries, "query") @ searched.T

    def notes(self) -> list[str]:
        split, by = self.splits[-1], "its retrieval encoder" if self._encoder else "BM25"
        return [
            f"It reordered the {self.top} best of {self._searched[split]['documents_searched']:,} "
            f"documents, as {by} finds them. A relevant one that is not among them is a miss.",
            *super().notes(),
        ]
