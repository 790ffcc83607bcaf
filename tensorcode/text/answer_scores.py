"""Exact match and word F1, as SQuAD defines them, for any script."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Sequence

_ARTICLES = {"a", "an", "the"}
# Scripts written without spaces (Thai, kana and Han) are scored by character.
_WORD = re.compile(r"[{0}]|[^\s{0}]+".format("\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"))


def answer_words(text: str) -> list[str]:
    """Without case, punctuation and articles, unless nothing else is there, as in "A" or "?"."""
    text = text.casefold()
    bare = "".join(
        c for c in text if c not in string.punctuation and unicodedata.category(c)[0] != "P"
    )
    words = _WORD.findall(bare) or text.split()
    return [word for word in words if word not in _ARTICLES] or words


def answer_scores(reply: str, accepted: Sequence[str]) -> tuple[float, float]:
    """Exact match and F1, each against the accepted answer that suits it best."""
    words, answers = answer_words(reply), [answer_words(answer) for answer in accepted]
    return float(words in answers), max(_f1(words, answer) for answer in answers)


def _f1(words: list[str], answer: list[str]) -> float:
    shared = (Counter(words) & Counter(answer)).total()
    return 2 * shared / (len(words) + len(answer)) if shared else 0.0
