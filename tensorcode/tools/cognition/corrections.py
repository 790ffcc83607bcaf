"""A user's correction as evidence: the question on one line, and the right answer after it."""

from dataclasses import replace

from tensorcode.text.claims import statement
from tensorcode.text.quotes import terms
from tensorcode.tools.cognition.records import Evidence

SOURCE = "user:correction"


def correction(name: str, question: str, answer: str) -> Evidence:
    return Evidence(name, f"{' '.join(question.split())}\n{answer.strip()}", SOURCE)


def corrected_answer(record: Evidence, question: str) -> str | None:
    """The answer, if the record corrects just this question."""
    asked, _, answer = record.text.partition("\n")
    is_same = record.source_id == SOURCE and terms(asked) == terms(question)
    return answer if is_same and answer.strip() else None


def as_statement(record: Evidence) -> Evidence:
    """As other questions read it."""
    asked, _, answer = record.text.partition("\n")
    is_correction = record.source_id == SOURCE and answer.strip()
    return replace(record, text=statement(asked, answer)) if is_correction else record
