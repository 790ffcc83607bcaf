"""Exact match and word F1 for any script: of a text as written, and as SQuAD defines them."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Sequence

_ARTICLES = {"a", "an", "the"}
# Scripts written without spaces (Thai, kana and Han) are scored by character.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\s{_UNSPACED}]+")
_NUMBER = r"(?:(?<!\w)[-+])?\d+(?:[.,]\d+)*(?!\w)"
# `\w` leaves out the vowel signs of Indic scripts.
_WORD_OR_MARK = re.compile(rf"{_NUMBER}|(?:(?![{_UNSPACED}])[\w\u0900-\u0dff])+|\S")


def written_scores(reply: str, accepted: Sequence[str]) -> tuple[float, float]:
    """Whether the reply is an accepted text, and the best F1 over words, numbers and marks."""
    reply, *answers = (unicodedata.normalize("NFC", text.strip()) for text in (reply, *accepted))
    words, *others = (_WORD_OR_MARK.findall(text.casefold()) for text in (reply, *answers))
    return float(reply in answers), max(_f1(words, other) for other in others)


def answer_words(text: str) -> list[str]:
    """Without case, punctuation and articles, unless nothing else is there, as in "A" or "?"."""
    text = text.casefold()
    bare = "".join(
        c for c in text if c not in string.punctuation and unicodedata.category(c)[0] != "P"
    )
    words = _WORD.findall(bare) or text.split()
    return [word for word in words if word not in _ARTICLES] or words


def answer_scores(reply: str, accepted: Sequence[str]) -> tuple[float, float]:
    """SQuAD's exact match and F1, each against the accepted answer that suits it best."""
    words, answers = answer_words(reply), [answer_words(answer) for answer in accepted]
    return float(words in answers), max(_f1(words, answer) for answer in answers)


def _f1(words: list[str], answer: list[str]) -> float:
    shared = (Counter(words) & Counter(answer)).total()
    return 2 * shared / (len(words) + len(answer)) if shared else 0.0
