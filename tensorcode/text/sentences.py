"""Where the sentences of a text lie."""

import re
from typing import NamedTuple

#: Characters. A longer sentence is read as overlapping parts.
LONGEST = 500
_SHORTENED = ("[A-Za-z]", "(?:Mr|Ms|Dr|St|Mt|vs)", "(?:Mrs|Rev|Gen)", "Prof")
_NO_END = "".join(rf"(?<!\b{word}\.)" for word in _SHORTENED)
_END = re.compile(rf"(?<=[.!?।]){_NO_END}\s+|(?<=[。！？])|\n\s*")


class Span(NamedTuple):
    start: int
    end: int

    def of(self, text: str) -> str:
        return text[self.start : self.end]


def sentences(text: str, longest: int = LONGEST) -> list[Span]:
    """In order, none blank, together covering everything but white space."""
    spans, start = [], 0
    for end, following in [*(gap.span() for gap in _END.finditer(text)), (len(text), len(text))]:
        while end - start > longest:
            spans.append(Span(start, _word_start(text, start, longest)))
            start = _word_start(text, start, max(longest // 2, 1))
        spans.append(Span(start, end))
        start = following
    return [span for span in spans if span.of(text).strip()]


def _word_start(text: str, start: int, reach: int) -> int:
    """`reach` characters on, or a little less if that keeps a word whole."""
    return text.rfind(" ", start + reach // 2 + 1, start + reach) + 1 or start + reach
