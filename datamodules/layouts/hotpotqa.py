"""HotpotQA questions, in the publisher's layout or the Hub's."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from tensorcode import checks
from tensorcode.errors import InputError
from tensorcode.files import blaming

from ..reading import Row, read_value


class Paragraph(NamedTuple):
    title: str
    text: str

    @property
    def titled(self) -> str:
        return f"{self.title}: {self.text}"


class Question(NamedTuple):
    id: str | None
    question: str
    answer: str | None
    paragraphs: tuple[Paragraph, ...]
    gold: tuple[int, ...]  # indices of the supporting paragraphs; none in an unlabelled file

    @property
    def supporting(self) -> tuple[Paragraph, ...]:
        """The gold paragraphs, or all of them in a file that marks none."""
        return tuple(self.paragraphs[index] for index in self.gold) or self.paragraphs


def is_hotpotqa(row: Row) -> bool:
    """Whether a row, under its own column names, is a HotpotQA question."""
    fields = row.fields
    has_paragraphs = isinstance(fields.get("context"), list) and "_id" in fields
    return {"question", "context"} <= fields.keys() and (
        "supporting_facts" in fields or has_paragraphs
    )


def _pairs(value: Any, field: str, second: str) -> list[tuple[str, Any]]:
    """The publisher's [title, x] pairs, which the Hub stores as two parallel lists."""
    value = read_value(value, field)
    if isinstance(value, Mapping):
        titles, rest = (checks.items(value.get(key), f"{field}.{key}") for key in ("title", second))
        if len(titles) != len(rest):
            raise InputError(f"{field}.title and {field}.{second} differ in length")
        value = list(zip(titles, rest, strict=True))
    pairs = [
        checks.items(pair, f"an entry of {field}", 2, 2) for pair in checks.items(value, field)
    ]
    return [(checks.text(title, f"a title in {field}"), other) for title, other in pairs]


def _paragraph(title: str, sentences: Any) -> Paragraph:
    if type(sentences) is not list or not all(type(sentence) is str for sentence in sentences):
        raise checks.refusal(f"the context of {title!r:.60}", "a list of sentences", sentences)
    return Paragraph(title, " ".join(filter(None, map(str.strip, sentences))))


def parse_question(row: Row) -> Question:
    with blaming(row.place):
        fields = checks.fields(row.fields, "the record", ("question", "context"))
        paragraphs = [
            _paragraph(*pair) for pair in _pairs(fields["context"], "context", "sentences")
        ]
        facts = _pairs(fields.get("supporting_facts", []), "supporting_facts", "sent_id")
        supporting = {title for title, _ in facts}
        name, answer = fields.get("_id", fields.get("id")), fields.get("answer")
        return Question(
            None if name is None else str(name),
            checks.text(fields["question"], "question"),
            None if answer is None else checks.text(answer, "answer"),
            tuple(paragraphs),
            tuple(i for i, paragraph in enumerate(paragraphs) if paragraph.title in supporting),
        )
