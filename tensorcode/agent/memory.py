"""Past exchanges, found again by keyword."""

import heapq
import math
from collections import Counter, defaultdict
from itertools import islice
from typing import NamedTuple

from tensorcode import checks
from tensorcode.text.vocabulary import words


class Episode(NamedTuple):
    context: str
    response: str


class EpisodicMemory:
    """Holds the latest `capacity` episodes, indexed by their words."""

    def __init__(self, capacity: int = 1000) -> None:
        self.capacity = checks.integer(capacity, "capacity")
        self.clear()

    def __len__(self) -> int:
        return len(self._episodes)

    def clear(self) -> None:
        self._episodes: dict[int, Episode] = {}
        self._holders: defaultdict[str, set[int]] = defaultdict(set)
        self._stored = 0

    def store(self, context: str, response: str) -> None:
        episode = Episode(checks.text(context, "context"), checks.text(response, "response"))
        self._episodes[self._stored] = episode
        for word in _keywords(*episode):
            self._holders[word].add(self._stored)
        self._stored += 1
        if len(self) > self.capacity:
            self._forget(self._stored - len(self))

    def search(self, query: str, k: int = 3) -> list[Episode]:
        """Episodes that share a word with `query`. Rarer words count more; ties go to the newer."""
        scores: Counter[int] = Counter()
        for word in _keywords(checks.text(query, "query")):
            if holders := self._holders.get(word):
                # Whole numbers add up the same in any order, so ties stay ties.
                rarity = round(1000 * math.log1p(len(self) / len(holders)))
                scores.update(dict.fromkeys(holders, rarity))
        best = heapq.nlargest(checks.integer(k, "k", 0), scores, lambda key: (scores[key], key))
        return [self._episodes[key] for key in best]

    def recent(self, n: int = 5) -> list[Episode]:
        """The last `n` episodes, oldest first."""
        return list(islice(reversed(self._episodes.values()), checks.integer(n, "n", 0)))[::-1]

    def _forget(self, key: int) -> None:
        for word in _keywords(*self._episodes.pop(key)):
            self._holders[word].discard(key)
            if not self._holders[word]:
                del self._holders[word]


def _keywords(*texts: str) -> set[str]:
    return {word for text in texts for word in words(text) if word[0].isalnum()}
