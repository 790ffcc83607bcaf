"""The distinct documents that queries are searched against, tokenised once."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import xxhash

from tensorcode.checks import Json
from tensorcode.networks.batches import Array, Ragged, TokenRows
from tensorcode.tools.retrieval_encoder import RetrievalEncoder

from ..coverage import TokenCounts
from ..record_store import chunks
from ..splits import spaced_text
from ..tables import Table, TableWriter, text_column

_TABLE = "corpus.arrow"


def text_key(text: str) -> int:
    """Equal for texts that differ only in case and spacing."""
    return xxhash.xxh3_64_intdigest(spaced_text(text).encode())


def write_corpus(texts: Iterable[str], encoder: RetrievalEncoder, folder: Path) -> Json:
    counts = TokenCounts(encoder.tokenizer.unknown_id)
    with TableWriter(folder / _TABLE) as table:
        for chunk in chunks(_distinct(texts)):
            keys, documents = zip(*chunk, strict=True)
            tokens = TokenRows.of(encoder.tokenize(documents, "document"), np.int32)
            ids = tokens.ids
            counts.add(documents, tokens)
            table.append(key=np.array(keys, np.uint64), text=text_column(documents), ids=ids)
    return counts.facts()


def _distinct(texts: Iterable[str]) -> Iterator[tuple[int, str]]:
    seen = set()
    for text in texts:
        if (key := text_key(text)) not in seen:
            seen.add(key)
            yield key, text


@dataclass(frozen=True, eq=False)
class Corpus:
    keys: Array
    tokens: Ragged
    texts: Ragged

    @classmethod
    def open(cls, folder: Path) -> "Corpus":
        table = Table(folder / _TABLE)
        return cls(table.array("key"), table.ragged("ids"), table.ragged("text"))

    def __len__(self) -> int:
        return len(self.keys)

    def text(self, index: int) -> str:
        return self.texts[index].tobytes().decode()

    @cached_property
    def _by_key(self) -> Array:
        return np.argsort(self.keys)

    def find(self, keys: Array) -> Array:
        """The index of each key's document, or -1."""
        places = np.searchsorted(self.keys, keys, sorter=self._by_key)
        found = self._by_key[np.minimum(places, len(self) - 1)]
        return np.where(self.keys[found] == keys, found, -1)

    def sample(self, size: int, needed: Array) -> "Corpus":
        """The documents with the `needed` keys, and arbitrary but fixed others up to `size`."""
        if len(self) <= size:
            return self
        kept = np.isin(self.keys, needed)
        kept[self._by_key[~kept[self._by_key]][: max(size - kept.sum(), 0)]] = True
        rows = np.flatnonzero(kept)
        return Corpus(self.keys[rows], self.tokens.take(rows), self.texts.take(rows))
