"""The word vocabulary of tools that have no foundation."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice, repeat

from tensorcode import checks
from tensorcode.errors import InputError
from tensorcode.text.tokenizer import Tokens

UNKNOWN_ID = 0
FOUNDATION_VOCABULARY = ["<foundation>"]
_WORD = re.compile(r"\w+|[^\w\s]")


def words(text: str) -> list[str]:
    return _WORD.findall(text.casefold())


def build_vocabulary(texts: Iterable[str], max_size: int, min_count: int = 1) -> list[str]:
    """The commonest words; ties go to the word seen first."""
    counts: Counter[str] = Counter()
    for text in texts:
        counts.update(words(text))
    return [word for word, count in counts.most_common(max_size) if count >= min_count]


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
        self._ids = {
            checks.identifier(entry, "a vocabulary entry"): id_
            for id_, entry in enumerate(listed, start=1)
        }
        if len(self._ids) != len(listed):
            raise InputError(f"vocabulary repeats {Counter(listed).most_common(1)[0][0]!r:.60}")
        self.unknown_id: int | None = UNKNOWN_ID

    def __len__(self) -> int:
        """The number of ids, the unknown word included."""
        return len(self._ids) + 1

    def encode(self, texts: Sequence[str], limit: int) -> list[Tokens]:
        look_up, unknown = self._ids.get, repeat(UNKNOWN_ID)
        encoded = []
        for text in texts:
            found = words(text)
            ids = list(map(look_up, islice(found, limit), unknown)) or [UNKNOWN_ID]
            encoded.append(Tokens(ids, max(len(found), 1)))
        return encoded
