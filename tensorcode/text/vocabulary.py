"""The word vocabulary of tools that have no foundation."""

import re
import string
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain, count, filterfalse, islice, repeat

import numpy as np

from tensorcode import checks
from tensorcode.errors import InputError
from tensorcode.text.tokenizer import Tokens
from tensorcode.text.word_table import Array, WordTable

UNKNOWN_ID = 0
FOUNDATION_VOCABULARY = ["<foundation>"]
_WORD = re.compile(r"\w+|[^\w\s]")
_PLAIN_BYTES = (string.ascii_letters + string.digits + "_ ").encode()
_SHORT = 64
_REMEMBERED_TEXTS = 20_000
_CHARACTERS_AT_ONCE = 2**17  # their arrays stay in the cache


def words(text: str) -> list[str]:
    """The matches of the format's word pattern."""
    folded = text.casefold()
    if len(folded) < _SHORT:
        return _WORD.findall(folded)
    # On a long text, putting spaces around its few kinds of marks and splitting is twice as fast.
    rest = folded.encode(errors="surrogatepass").translate(None, _PLAIN_BYTES)
    marks = [mark for mark in set(rest.decode(errors="surrogatepass")) if not mark.isalnum()]
    if len(marks) > _SHORT:
        return _WORD.findall(folded)
    for mark in marks:
        folded = folded.replace(mark, f" {mark} ")
    return folded.split()


def shared_vocabulary(
    records: Iterable[Iterable[str]], max_size: int, needed: Sequence[str] = ()
) -> list[str]:
    """The words of the `needed` texts, and those that the most records share, in sorted order.

    Give the texts of each distinct record. What only one of them holds may be private, and so may
    the order in which words were met.
    """
    counts = Counter(chain.from_iterable(set(words(" ".join(texts))) for texts in records))
    kept = {word for text in needed for word in words(text)}
    shared = sorted((-n, word) for word, n in counts.items() if n > 1 and word not in kept)
    kept.update(word for _, word in shared[: max(max_size - len(kept), 0)])
    return sorted(kept) or ["*"]  # the format asks for one entry


def build_vocabulary(texts: Iterable[str], max_size: int, needed: Sequence[str] = ()) -> list[str]:
    """What a run that began under release 0.2 is built on, as its checkpoints hold no words."""
    counts: Counter[str] = Counter()
    for text in chain(needed, texts):
        counts.update(words(text))
    chosen = [word for word, _ in counts.most_common(max_size)]
    kept = dict.fromkeys(word for text in needed for word in words(text))
    missing = list(filterfalse(set(chosen).__contains__, kept))
    for place in reversed(range(len(chosen))):
        if missing and chosen[place] not in kept:
            chosen[place] = missing.pop()
    return chosen + missing


def refuse_unmatchable(entries: Iterable[str]) -> None:
    for entry in entries:
        if words(entry) != [entry]:
            raise InputError(
                f"vocabulary entry {entry!r:.60} can never match: "
                f"text is case-folded and split, so it would be read as {words(entry)!r:.80}"
            )


class Vocabulary:
    def __init__(self, entries: object) -> None:
        listed = checks.items(entries, "vocabulary", minimum=1)
        if set(map(type, listed)) != {str} or not all(listed):
            listed = [checks.identifier(entry, "a vocabulary entry") for entry in listed]
        self._ids = dict(zip(listed, count(1)))
        if len(self._ids) != len(listed):
            raise InputError(f"vocabulary repeats {Counter(listed).most_common(1)[0][0]!r:.60}")
        self.unknown_id: int | None = UNKNOWN_ID
        self._recent: dict[tuple[str, int], Tokens] = {}  # labels come back in every call

    def __getstate__(self) -> dict[str, object]:
        # A pickled tool does not carry its inputs along, nor the table that is quickly rebuilt.
        return {"_ids": self._ids, "unknown_id": self.unknown_id, "_recent": {}}

    def __len__(self) -> int:
        """The number of ids, the unknown word included."""
        return len(self._ids) + 1

    def encode(self, texts: Sequence[str], limit: int) -> list[Tokens]:
        look_up, unknown, recent = self._ids.get, repeat(UNKNOWN_ID), self._recent
        encoded = []
        for text in texts:
            if len(text) >= _SHORT or (tokens := recent.get((text, limit))) is None:
                found = words(text)
                ids = list(map(look_up, islice(found, limit), unknown)) or [UNKNOWN_ID]
                tokens = Tokens(ids, len(found) or 1)
                if len(text) < _SHORT:
                    recent[text, limit] = tokens
            encoded.append(tokens)
        if len(recent) > _REMEMBERED_TEXTS:
            recent.clear()
        return encoded

    def encode_together(self, texts: Sequence[str], limit: int) -> tuple[Array, Array]:
        """What `encode` gives, as all ids end to end and each text's full length."""
        found, first, size = [], 0, 0
        for last, text in enumerate(texts, 1):
            size += len(text)
            if size >= _CHARACTERS_AT_ONCE or last == len(texts):
                found.append(self._table.look_up(texts[first:last], limit))
                first, size = last, 0
        ids, lengths = (np.concatenate(part, dtype=np.int64) for part in zip(*found, strict=True))
        if lengths.all():
            return ids, lengths
        empty = lengths.clip(max=limit).cumsum()[lengths == 0]
        return np.insert(ids, empty, UNKNOWN_ID), lengths.clip(1)

    @cached_property
    def _table(self) -> WordTable:
        return WordTable(self._ids)
