"""Cutting a text or Markdown document into passages that can each be read alone."""

import re
from collections.abc import Iterator
from itertools import pairwise

from tensorcode.text.cues import opens_with_pronoun
from tensorcode.text.sentences import sentences

#: Characters: about what a sentence encoder reads of a text.
LONGEST = 1200
_LONGEST_TITLE = 200
_WRAPPED = 60  # a line this long was probably broken to fit the page
_HEADING = re.compile(r" {0,3}(#{1,6})\s+(.*)")
_UNDERLINE = re.compile(r" {0,3}(=+|-+)\s*")
_FENCE = re.compile(r"\s*(```|~~~)")
_ITEM = re.compile(r"\s*([-*+>]\s|\d+[.)]\s|\|)")
_LINK = re.compile(r"!?\[([^\[\]]*)\]\(([^()\s]*)\)")
_EMPHASIS = re.compile(r"(\*\*|`)(\S(?:[^*`]*\S)?)\1")


def passages(document: str, *, markdown: bool) -> list[str]:
    """A paragraph each, under its headings. One that leans on the last stays with it."""
    joined: list[tuple[str, str]] = []
    for title, text in _paragraphs(document, markdown):
        last_title, last = joined[-1] if joined else (None, "")
        leans = opens_with_pronoun(text) or last.endswith((":", "?"))
        if leans and title == last_title and len(last) + len(text) < LONGEST:
            joined[-1] = title, f"{last}\n{text}"
        else:
            joined.append((title, text))
    return [title + part for title, text in joined for part in _parts(text)]


def _paragraphs(document: str, markdown: bool) -> Iterator[tuple[str, str]]:
    headings: dict[int, str] = {}
    lines: list[str] = []
    in_code = False
    for line in [*document.splitlines(), None]:
        level, heading = 0, ""
        if line is not None and markdown:
            if _FENCE.match(line):
                in_code = not in_code
                continue
            if not in_code:
                line = _EMPHASIS.sub(r"\2", _LINK.sub(_link_text, line))
                if marked := _HEADING.match(line):
                    level, heading, line = len(marked[1]), marked[2].strip("# "), ""
                elif _UNDERLINE.fullmatch(line):
                    if len(lines) == 1:
                        level, heading = 1 + ("-" in line), lines.pop()
                    line = ""
        if line and line.strip():
            lines.append(line.strip())
            continue
        if lines:
            title = ": ".join(filter(None, headings.values()))[-_LONGEST_TITLE:]
            yield (title and title + "." * title[-1].isalnum() + "\n"), _unwrapped(lines)
            lines = []
        if level:
            headings = {n: text for n, text in headings.items() if n < level} | {level: heading}


def _link_text(link: re.Match[str]) -> str:
    return f"{link[1]} ({link[2]})" if "://" in link[2] else link[1]


def _unwrapped(lines: list[str]) -> str:
    parts = lines[:1]
    for last, line in pairwise(lines):
        goes_on = len(last) >= _WRAPPED or (line[0].islower() and ":" not in line)
        parts += [" " if goes_on and not _ITEM.match(line) else "\n", line]
    return "".join(parts)


def _parts(text: str) -> Iterator[str]:
    """Of like length. Each repeats the sentence before it, which its pronouns may need."""
    if len(text) <= LONGEST:
        yield text
        return
    spans, first = sentences(text), 0
    size = len(text) // -(-len(text) // LONGEST)
    for index, span in enumerate(spans):
        if span.end - spans[first].start >= size or index == len(spans) - 1:
            yield text[spans[first].start : span.end]
            first = index
