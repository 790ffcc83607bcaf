"""Finding an answer in a text, whatever its case, articles and punctuation."""

import re

from tensorcode.text.sentences import Span

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
# A number keeps its sign and separators, so that 2.1 is not 21 and not 2.
_TERM = re.compile(rf"(?:(?<!\w)-)?\d+(?:[.,:]\d+)*|[{_UNSPACED}]|[^\W\d_{_UNSPACED}]+")
_ARTICLES = ("a", "an", "the")
_STEM = 5  # characters


def _terms(text: str) -> list[tuple[str, Span]]:
    found = [(match[0].casefold(), Span(*match.span())) for match in _TERM.finditer(text)]
    # A capital A may be a name, as in "parcel A".
    return [t for t in found if t[0] not in _ARTICLES or (t[1].of(text) == "A" and t[1].start)]


def terms(text: str) -> list[str]:
    return [term for term, _ in _terms(text)]


def stems(text: str) -> set[str]:
    return {term.removesuffix("s")[:_STEM] if term.isalpha() else term for term in terms(text)}


def occurrences(answer: str, text: str) -> list[Span]:
    wanted, found = terms(answer), _terms(text)
    words, count = [term for term, _ in found], len(wanted)
    return [
        Span(found[start][1].start, found[start + count - 1][1].end)
        for start in range(len(words) - count + 1 if wanted else 0)
        if words[start : start + count] == wanted
    ]


def agree(one: str, other: str) -> bool:
    """Whether one answer holds the other, as "Joe Marsh" holds "Joe"."""
    return one == other or bool(occurrences(one, other) or occurrences(other, one))
