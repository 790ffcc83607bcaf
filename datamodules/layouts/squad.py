"""SQuAD's nested layout: articles, their paragraphs, and the questions on each."""

from collections.abc import Iterator

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.files import blaming

from ..reading import Row


def is_squad(row: Row) -> bool:
    return isinstance(row.fields.get("data"), list) or "paragraphs" in row.fields


def squad_rows(row: Row) -> Iterator[Row]:
    """A row of `id`, `input`, `context` and `target` for each question."""

    def entries(parent: Json, key: str, place: str) -> Iterator[tuple[Json, str]]:
        with blaming(place):
            found = [checks.fields(entry, key) for entry in checks.items(parent.get(key), key)]
        return ((entry, f"{place}, {key}[{index}]") for index, entry in enumerate(found))

    whole_file = "data" in row.fields
    for article in entries(row.fields, "data", row.place) if whole_file else [row[:2]]:
        for paragraph, place in entries(article[0], "paragraphs", article[1]):
            for asked, where in entries(paragraph, "qas", place):
                fields = {"input": asked.get("question"), "target": asked.get("answers")}
                fields |= {"id": asked.get("id"), "context": paragraph.get("context")}
                yield Row(fields, where, typed=True)
