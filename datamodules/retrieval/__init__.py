"""Queries and documents for contrastive training, and for search over a whole corpus."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.files import PathLike, fingerprint
from tensorcode.lightning.contract import Step
from tensorcode.networks.batches import Array, Batch, Padding, Ragged, offsets_of
from tensorcode.networks.packing import pack

from ..base import ToolDataModule
from ..batching import pieces, shuffled_batches
from ..cache import code_fingerprint, prepared
from ..coverage import (
    DEFAULT_UNKNOWN_LIMIT,
    checked_unknown_limit,
    coverage_notes,
    refuse_unreadable,
)
from ..layouts.beir import Beir, corpus_texts
from ..layouts.retrieval import retrieval_records
from ..reading import Options, Source
from ..record import Record
from ..record_sets import Names
from ..record_store import RecordSet
from .corpus import Corpus, write_corpus
from .judgements import Judgements, write_queries

# Tokens × width × layers whose activations are kept at once: about 5 GB on a GPU in bf16.
_ACTIVATIONS = 40_960 * 384 * 6
_SCORES = 2**26  # queries × documents that are compared at once


class RetrievalDataModule(ToolDataModule):
    """A training example is one (query, positive) pair with up to `negatives` hard negatives."""

    def __init__(
        self,
        *splits: Names | None,
        batch_size: int = 64,
        corpus: PathLike | None = None,
        negatives: int = 1,
        validation_documents: int = 10_000,
        max_unknown_share: float = DEFAULT_UNKNOWN_LIMIT,
        **options: Any,
    ) -> None:
        super().__init__(*splits, batch_size=batch_size, **options)
        self.extra_corpus = None if corpus is None else self._corpus(corpus)
        self.negatives = checks.integer(negatives, "data.negatives", 0, 1_000)
        self.validation_documents = checks.integer(
            validation_documents, "data.validation_documents"
        )
        self.max_unknown_share = checked_unknown_limit(max_unknown_share)
        self.judgements: dict[str, Judgements] = {}
        #: Mined negatives [training rows, n], with -1 where there are fewer.
        self.mined: Array | None = None

    def read(self, source: Source, *, labelled: bool = True) -> Iterator[Record]:
        return retrieval_records(source, self.columns, labelled=labelled)

    def source(self, name: str, split: str, *, in_step: bool = False) -> Source:
        source = super().source(name, split, in_step=in_step)
        Beir.find(source)  # which lists its files
        return source

    def _corpus(self, name: PathLike) -> Source:
        return Source(name, options=Options(encoding=self.reading_options.encoding))

    def _stored(self, sources: Sequence[Source]) -> RecordSet:
        stored = super()._stored(sources)
        if self.extra_corpus:
            return replace(stored, sha256=fingerprint([stored.sha256, self.extra_corpus.sha256()]))
        return stored

    def encoding_key(self) -> Any:
        config = self.tool.config["retrieval_encoder"]
        fields = ("tokenizer_json", "tokenizer_special_tokens", "max_tokens")
        return [config.get(key) for key in (*fields, "query_prefix", "document_prefix")]

    def encode(self, split: str, folder: Path) -> Json:
        return write_queries(self.record_sets[split], self.tool.episodic_encoder, folder)

    def attach(self, tool: Any) -> None:
        super().attach(tool)
        opened: dict[Path, Corpus] = {}  # splits that share a corpus share its vectors
        for split in self.splits:
            folder, facts = self._prepared_corpus(split)
            corpus = opened.setdefault(folder, Corpus.open(folder))
            table = self.table(split)
            if split == "val":
                corpus = corpus.sample(self.validation_documents, table.ragged("positives").values)
            self.judgements[split] = judged = Judgements(table, corpus)
            self.encoded[split].facts.update(
                queries=len(judged.distinct_rows),
                pairs=len(judged.pair_rows),
                documents_searched=len(corpus),
                corpus=facts,
            )
        if "train" in self.splits:
            refuse_unreadable(self.facts_by_split, True, self.max_unknown_share)
        largest = max(len(judged.corpus) for judged in self.judgements.values())
        self.evaluation_rows = int(np.clip(_SCORES // largest, 1, 256))

    def _prepared_corpus(self, split: str) -> tuple[Path, Json]:
        """A BEIR folder's corpus or else all that the split's file names, and `data.corpus`."""
        role = split if split in self.sources else "train"
        beirs, stored = list(map(Beir.find, self.sources_of(role))), self.record_sets[split]
        files = [self._corpus(beir.corpus) for beir in beirs if beir]
        files += [self.extra_corpus] if self.extra_corpus else []
        whole = RecordSet(stored.table, np.arange(0 if all(beirs) else len(stored.table)), "", "")
        named = (text for r in whole for text in r.target["positives"] + r.target["negatives"])
        digests = [file.sha256() for file in files]
        key = [
            code_fingerprint(self),
            self.encoding_key(),
            digests,
            self.reading_options.encoding,
            not all(beirs) and whole.identity,
        ]
        texts = chain(named, *map(corpus_texts, files))

        def write(folder: Path) -> Json:
            facts = write_corpus(texts, self.tool.episodic_encoder, folder)
            for file in files:
                file.digests.refuse_changes()
            return facts

        return prepared(self.cache_dir, key, write)

    def collate(self, split: str, rows: Array, padding: Padding) -> Batch:
        """Queries to search with, and the right answers."""
        judged = self.judgements[split]
        documents, gains = judged.relevant(rows)
        return pack(judged.tokens.take(rows), padding) | {
            "split": split,
            "relevant": documents.padded(fill=-1)[0],
            "gains": gains.padded()[0],
            "own": torch.from_numpy(judged.own_documents[rows]),
        }

    def steps_per_epoch(self) -> int:
        return -(-len(self.judgements["train"].pair_rows) // self.batch_size)

    def plan_epoch(self, epoch: int) -> Sequence[Array]:
        """Each step as [pairs, 2 + n]: the row, its positive and its negatives, or -1."""
        judged = self.judgements["train"]
        plan = np.column_stack([judged.pair_rows, judged.pair_documents, self._drawn(epoch)])
        # Texts are packed, so sorting by length would only make a query's negatives less varied.
        order = shuffled_batches(np.zeros(len(plan)), self.batch_size, self.seed, epoch)
        return [plan[pairs] for pairs in order]

    def _drawn(self, epoch: int) -> Array:
        """Hard negatives [pairs, n]: consecutive ones of a row's pool, from a random place."""
        pool, rows = self._pool(), self.judgements["train"].pair_rows
        sizes = pool.lengths[rows, None]
        turns = np.arange(min(self.negatives, sizes.max()))
        first = np.random.default_rng([self.seed, epoch, 1]).integers(2**31, size=sizes.shape)
        places = pool.offsets[rows, None] + (first + turns) % np.maximum(sizes, 1)
        return np.where(turns < sizes, np.append(pool.values, -1)[places], -1)

    def _pool(self) -> Ragged:
        given = self.judgements["train"].negatives
        if self.mined is None:
            return given
        rows, columns = np.nonzero(self.mined >= 0)
        owners = np.concatenate([np.repeat(np.arange(len(given)), given.lengths), rows])
        values = np.concatenate([given.values, self.mined[rows, columns]])
        lengths = np.bincount(owners, minlength=len(given))
        return Ragged(values[np.argsort(owners, kind="stable")], offsets_of(lengths))

    def training_step(self, rank: int, ranks: int, padding: Padding, rows: Array) -> Step:
        """The targets of the whole step, then this rank's texts in pieces; one batch if it can be.

        Each text has a slot among the step's vectors: the queries, then the distinct documents.
        """
        judged, queries = self.judgements["train"], rows[:, 0]
        documents, targets = self._targets(rows, padding)
        texts = _joined(judged.tokens.take(queries), judged.corpus.tokens.take(documents))
        own = np.argsort(texts.lengths, kind="stable")[rank::ranks]
        most = self.micro_batch_size and self.micro_batch_size * rows.shape[1]
        # Dealt out by length, the pieces are equally costly and so share their padded shapes.
        count = len(pieces(own, texts.lengths, most, self._token_budget()))
        packs = [_with_slots(texts, own[piece::count], padding) for piece in range(count)]
        whole = len(packs) == ranks == 1
        return Step(
            [targets | packs[0]] if whole else [targets, *packs], queries[rank::ranks], len(rows)
        )

    def _targets(self, plan: Array, padding: Padding) -> tuple[Array, Batch]:
        judged, queries, named = self.judgements["train"], plan[:, 0], plan[:, 1:]
        documents = np.unique(named[named >= 0])
        positive = named[:, :1] == documents
        negative = ~judged.never_negative(queries, documents)
        places = np.searchsorted(documents, named)
        hard = np.zeros_like(negative)
        np.put_along_axis(hard, np.where(named >= 0, places, places[:, :1]), True, axis=1)
        spare = ((0, 0), (0, named.size - len(documents) if padding.static else 0))
        masks = {"positive": positive, "negative": negative, "hard": hard & negative}
        targets = {name: torch.from_numpy(np.pad(mask, spare)) for name, mask in masks.items()}
        return documents, targets | {"weights": torch.from_numpy(judged.weights[queries])}

    def _token_budget(self) -> int:
        config = self.tool.episodic_encoder.encode.module.model.config
        size = max(config.hidden_size * config.num_hidden_layers, 384 * 6)
        # Without a GPU's fused attention, a token keeps about twice as much.
        return int(_ACTIVATIONS // size // (1 if self.tool.device.type == "cuda" else 2))

    def negatives_per_query(self, steps: int = 50) -> float:
        """The mean over the first steps, after known positives and repeats are taken out."""
        masks = [
            self._targets(plan, Padding())[1]["negative"] for plan in self.plan_epoch(0)[:steps]
        ]
        return torch.cat([mask.sum(1) for mask in masks]).double().mean().item()

    def notes(self) -> list[str]:
        split = self.splits[-1]
        facts = self.encoded[split].facts
        return [
            f"The {split} queries were searched against {facts['documents_searched']:,} "
            "documents; a larger corpus gives lower scores.",
            *coverage_notes({f"{split} query": facts, "corpus": facts["corpus"]}),
        ]


def _joined(first: Ragged, second: Ragged) -> Ragged:
    lengths = np.concatenate([first.lengths, second.lengths])
    return Ragged(np.concatenate([first.values, second.values]), offsets_of(lengths))


def _with_slots(texts: Ragged, slots: Array, padding: Padding) -> Batch:
    """A pack whose fillers have the slot -1."""
    packed = pack(texts.take(slots), padding)
    fillers = len(packed["bounds"]) - 1 - len(slots)
    return packed | {"slots": torch.from_numpy(np.pad(slots, (0, fillers), constant_values=-1))}
