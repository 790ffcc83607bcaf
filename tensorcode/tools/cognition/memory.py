"""Episodic memory: evidence with its vectors, oldest first. Every change gives a new memory."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
import torch
from torch import Tensor

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.record_files import as_json, record_from
from tensorcode.tools.cognition.embedding import Embedder
from tensorcode.tools.cognition.records import Evidence, RetrievalHit

_VERSION = 1
_STORED = ("evidence", "episode_id", "question", "outcome")
#: An entry is the hit that it will become, with this in the place of a score.
UNSCORED = 0.0


@dataclass(frozen=True, eq=False)
class Memory:
    capacity: int
    entries: Mapping[str, RetrievalHit] = field(default_factory=dict)  # by evidence id
    vectors: Tensor = field(default_factory=lambda: torch.zeros(0))  # a row an entry
    digest: str = ""  # of the weights that made them

    @cached_property
    def _rows(self) -> list[RetrievalHit]:
        return list(self.entries.values())

    @cached_property
    def following(self) -> dict[str, Evidence]:
        """By id, the next entry of the same episode, which may speak of this one in pronouns."""
        pairs = pairwise(self._rows)
        return {a.evidence.id: b.evidence for a, b in pairs if a.episode_id == b.episode_id}

    def adding(self, entries: Sequence[RetrievalHit], embedder: Embedder) -> Self:
        """With these as the newest. At capacity the oldest leave."""
        digest, new = self._current_digest(embedder), []
        for entry in entries:
            if entry.evidence.id not in self.entries:
                new.append(entry)
            elif self.entries[entry.evidence.id] != entry:
                raise InputError(f"{entry.evidence.id!r:.60} is remembered with other content")
        if not new:
            return self
        texts = [entry.evidence.text for entry in new]
        vectors = torch.cat([self.vectors, embedder.embed(texts, "document")])
        kept = {**self.entries, **{entry.evidence.id: entry for entry in new}}
        grown = replace(self, entries=kept, vectors=vectors, digest=digest)
        return grown.without(set(list(kept)[: -self.capacity]))

    def without(self, ids: Collection[str]) -> Self:
        if self.entries.keys().isdisjoint(ids):
            return self
        kept = torch.tensor([name not in ids for name in self.entries])
        entries = {name: entry for name, entry in self.entries.items() if name not in ids}
        return replace(self, entries=entries, vectors=self.vectors[kept])

    def rebuilt(self, embedder: Embedder) -> Self:
        return type(self)(self.capacity).adding(self._rows, embedder)

    def nearest(self, query: str, embedder: Embedder) -> Iterator[RetrievalHit]:
        """Every entry by falling cosine, ties oldest first, sorted only as far as is read."""
        if not self.entries:
            return
        self._current_digest(embedder)
        (vector,) = embedder.embed([query], "query")
        # Not `@`: the threads of NumPy's BLAS would contend with PyTorch's, which still spin.
        scores = np.einsum("ij,j->i", self.vectors.numpy(), vector.numpy())
        for row in _falling(scores):
            yield replace(self._rows[row], score=float(scores[row]))

    def _current_digest(self, embedder: Embedder) -> str:
        digest = embedder.digest()
        if self.entries and digest != self.digest:
            raise InputError("the encoder's weights have changed; call rebuild_memory() first")
        return digest

    def snapshot(self) -> Json:
        records = [{key: row[key] for key in _STORED} for row in map(as_json, self._rows)]
        return {"schema_version": _VERSION, "capacity": self.capacity, "records": records}

    @classmethod
    def restored(cls, value: object, embedder: Embedder) -> Self:
        stored = checks.fields(value, "memory", ("schema_version", "capacity", "records"), ())
        checks.choice(stored["schema_version"], "memory.schema_version", [_VERSION])
        capacity, entries = checks.integer(stored["capacity"], "memory.capacity"), []
        for index, row in enumerate(checks.items(stored["records"], "memory.records", 0, capacity)):
            place = f"memory.records[{index}]"
            given = checks.fields(row, place, _STORED, optional=())
            given["evidence"] = record_from(Evidence, given["evidence"], f"{place}.evidence")
            entries.append(record_from(RetrievalHit, given | {"score": UNSCORED}, place))
        if len({entry.evidence.id for entry in entries}) < len(entries):
            raise InputError("memory.records repeats an evidence id")
        return cls(capacity).adding(entries, embedder)


def _falling(scores: np.ndarray, head: int = 64) -> Iterator[int]:
    """Indices in stable, falling order. Most searches end within the head."""
    cut = np.partition(scores, -head)[-head] if len(scores) > head else -np.inf
    for part in (scores >= cut, scores < cut):
        (rows,) = part.nonzero()
        yield from rows[np.argsort(-scores[rows], kind="stable")].tolist()
