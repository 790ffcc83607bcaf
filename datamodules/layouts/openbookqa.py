"""OpenBookQA questions, in the publisher's layout or the Hub's."""

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError

from ..reading import Row


def is_openbookqa(row: Row) -> bool:
    question = row.fields.get("question")
    return "question_stem" in row.fields or (isinstance(question, dict) and "stem" in question)


def _stem_and_choices(fields: Json) -> tuple[object, list[Json]]:
    if "question_stem" not in fields:
        question = checks.fields(fields.get("question"), "question", ("stem", "choices"))
        choices = checks.items(question["choices"], "question.choices")
        return question["stem"], [checks.fields(c, "a choice", ("label", "text")) for c in choices]
    lists = checks.fields(fields.get("choices"), "choices", ("label", "text"))
    labels, texts = (checks.items(lists[key], f"choices.{key}") for key in ("label", "text"))
    if len(labels) != len(texts):
        raise InputError("choices.label and choices.text differ in length")
    pairs = zip(labels, texts, strict=True)
    return fields["question_stem"], [{"label": label, "text": text} for label, text in pairs]


def openbookqa_fields(row: Row) -> Json:
    """A feedback record's fields: the choices are the hypotheses and the fact is the evidence."""
    stem, choices = _stem_and_choices(row.fields)
    fact = row.fields.get("fact1")
    return {
        "id": row.fields.get("id"),
        "question": stem,
        "evidence": [{"source_id": "fact", "text": fact}] if fact else [],
        "hypotheses": [{"id": choice["label"], "text": choice["text"]} for choice in choices],
        "target": row.fields.get("answerKey") or None,
    }
