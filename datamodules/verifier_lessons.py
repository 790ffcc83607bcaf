"""Synthetic pairs that teach a verifier to judge answers, made from answered questions."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from tensorcode.text.answer_scores import answer_scores
from tensorcode.text.claims import statement
from tensorcode.text.prompts import UNANSWERABLE
from tensorcode.tools.cognition.verification import Claim, relevant_pieces
from tensorcode.tools.investigator import Investigator
from tensorcode.tools.verifier import JOINT_SEPARATOR, Pair

from .record import Record

Lesson = tuple[Pair, str]  # with its label


def verifier_lessons(
    tool: Investigator, records: Sequence[Record], guesses: Sequence[Sequence[str]]
) -> list[list[Lesson]]:
    """For each record, on its right answer and its first wrong guess, as a session checks them."""
    wrong = [  # a guess that shares a word with the answer may well be right too
        next((guess for guess in own if not answer_scores(guess, record.target)[1]), "")
        for record, own in zip(records, guesses, strict=True)
    ]
    right = _checked(tool, records, [record.target[0] for record in records])
    lessons = list(map(_lessons, right, _checked(tool, records, wrong)))
    for index, record in enumerate(records):
        other = right[index - len(records) // 2]  # what a generator makes of unrelated evidence
        if other.premises and not answer_scores(other.answer, record.target)[1]:
            claim = statement(record.inputs["question"], other.answer)
            lessons[index].append(((other.telling(), claim), "unknown"))
    return lessons


class _Checked(NamedTuple):
    answer: str
    claim: str
    premises: list[str]  # the deciding ones first

    def telling(self) -> str:
        return next((p for p in self.premises if self.answer in p), self.premises[0])


def _checked(tool: Investigator, records: Sequence[Record], answers: list[str]) -> list[_Checked]:
    claims = [
        Claim(statement(record.inputs["question"], answer), record.inputs["evidence"])
        for record, answer in zip(records, answers, strict=True)
    ]
    found = []
    for answer, claim, plan in zip(answers, claims, relevant_pieces(tool, claims), strict=True):
        premises = [piece.text for piece in sorted(chain(*plan), key=lambda p: -p.relevance)]
        if plan and tool.config["verification_scope"] == "joint":
            premises.insert(0, JOINT_SEPARATOR.join(pieces[0].text for pieces in plan))
        found.append(_Checked(answer, claim.text, premises))
    return found


def _lessons(right: _Checked, wrong: _Checked) -> list[Lesson]:
    if not right.premises:
        return []
    lessons = [((wrong.telling(), wrong.claim), "unknown")] if wrong.answer else []
    if right.answer == UNANSWERABLE:
        return lessons
    lessons.append(((telling := right.telling(), right.claim), "support"))
    if right.answer in telling:
        silent = [premise for premise in right.premises if right.answer not in premise]
        lessons += [((premise, right.claim), "unknown") for premise in silent[:1]]
        if wrong.answer:  # a source that gives another answer has to go on vetoing
            altered = telling.replace(right.answer, wrong.answer)
            lessons.append(((altered, right.claim), "contradiction"))
    return lessons
