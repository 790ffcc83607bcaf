"""Text for a language model: whole files, or documents in a `text` column."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import Path

from tensorcode import checks
from tensorcode.errors import InputError

from ..reading import Columns, Row, Source
from ..reading.formats import suffix
from ..reading.streams import open_text
from ..record import Record
from . import conversations
from .fields import row_record

COLUMNS = {
    "text": ("content", "document"),
    **dict.fromkeys(("source", "group", "weight", "id"), ()),
}
_WHOLE_FILES = (".txt", ".text", ".md")
_PASSAGE_CHARACTERS = 4096
_SHORTEST_TO_DIVIDE = 100
# With a multiple of ten passages, the last tenth of them is the last tenth of the text.
PASSAGES_AT_LEAST = 10


def is_prose(source: Source) -> bool:
    return all(suffix(path) in _WHOLE_FILES for path in source.files)


def is_plain_text(source: Source, columns: Mapping[str, str]) -> bool:
    """Whole files, or rows with a text and nothing to reply."""
    if is_prose(source) or "text" in columns:
        return True
    if not source.has_field(Columns(COLUMNS), "text"):
        return False
    spoken = Columns(conversations.COLUMNS, columns)
    return not (source.has_field(spoken, "messages") or source.has_field(spoken, "target"))


def document_records(source: Source, columns: Mapping[str, str]) -> Iterator[Record]:
    for file in source.planned(Columns(COLUMNS, columns)):
        yield from file.records(_document, "text")


def _document(row: Row) -> Record:
    return row_record(row, {"text": checks.text(row.fields["text"], "text")}, None)


def passage_records(source: Source) -> Iterator[Record]:
    """Each file in equal passages. `continues` and `continued` mark those that join others."""
    source.plan.layout, encoding = "running text", source.options.encoding
    for path in source.files:
        length = _length(path, encoding)
        tens = -(-length // (PASSAGES_AT_LEAST * _PASSAGE_CHARACTERS))
        count = PASSAGES_AT_LEAST * tens if length >= _SHORTEST_TO_DIVIDE else 1
        line = 1
        with open_text(path, encoding) as file:
            for start, end in pairwise(length * part // count for part in range(count + 1)):
                text = file.read(end - start)
                inputs = {"text": text, "continues": start > 0, "continued": end < length}
                yield Record(inputs, None, f"{path}, line {line}")
                line += text.count("\n")


def _length(path: Path, encoding: str | None) -> int:
    with open_text(path, encoding) as file:
        length = sum(map(len, iter(lambda: file.read(2**20), "")))
    if not length:
        raise InputError(f"{path} is empty")
    return length
