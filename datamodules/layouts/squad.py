"""SQuAD's nested layout: articles, their paragraphs, and the questions on each."""

from collections.abc import Iterator

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.files import blaming

from ..reading import Row, Source


def is_squad(row: Row) -> bool:
    articles = row.fields.get("data")
    first = articles[0] if isinstance(articles, list) and articles else row.fields
    return isinstance(first, dict) and "paragraphs" in first


def squad_rows(source: Source) -> Iterator[Row]:
    """A row of `id`, `input`, `context` and `target` for each question."""
    return (question for row in source.published("SQuAD") for question in _questions(row))


def _questions(row: Row) -> Iterator[Row]:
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
