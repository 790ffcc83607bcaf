"""Finding sentences that overrule an answer, though they do not answer the question alone.

"She resigned and Bob took over" says who leads the project only after "Alice leads the project".
So the sentences around an answer are read together with the one that gave it.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tensorcode.checks import Json
from tensorcode.text import cues
from tensorcode.text.claims import statement
from tensorcode.text.quotes import agree, occurrences, stems
from tensorcode.text.sentences import Span, sentences
from tensorcode.tools.cognition.policy import MAJORITY, Policy
from tensorcode.tools.cognition.reading import Reading, ask, check, citation
from tensorcode.tools.cognition.reasoner import Reasoner
from tensorcode.tools.cognition.records import Evidence

_FOLLOWING = 3  # sentences after an answer that are read with it
_RESTATING = 3  # and the most elsewhere in its source


class Sequel(NamedTuple):
    """A sentence that may overrule a reading."""

    reading: Reading
    record: Evidence
    span: Span
    is_next: bool = False
    alone: str | None = None  # what its source answered by itself

    @property
    def text(self) -> str:
        return self.span.of(self.record.text)


def sequels(
    reading: Reading, others: Sequence[Reading], following: Mapping[str, Evidence]
) -> list[Sequel]:
    """`following` has, by evidence id, the record that comes next in a file or a conversation."""
    record, asked = reading.record, stems(reading.question)
    own = [Sequel(reading, record, span) for span in sentences(record.text)]
    later = [sequel for sequel in own if sequel.span.start >= reading.span.end]
    if after := following.get(record.id):
        later += [Sequel(reading, after, span) for span in _body(after, record)]
    matched = asked & stems(reading.cited)
    elsewhere = (s for s in own if s.span.end <= reading.span.start or s in later)
    found = [s for s in elsewhere if matched and matched <= stems(s.text)][:_RESTATING]
    nearby = [s._replace(is_next=s is later[0]) for s in later[:_FOLLOWING]]
    nearby += [Sequel(reading, o.record, _telling(o), alone=o.answer) for o in others]
    # What has happened does not go out of date, though it may have been told wrongly.
    is_past = cues.asks_about_the_past(reading.question)
    found += [s for s in nearby if not is_past or s.alone or cues.retracts(s.text)]
    merged: dict[tuple[str, Span], Sequel] = {}
    for sequel in found:
        is_next = merged.get(key := (sequel.record.id, sequel.span), sequel).is_next
        merged[key] = sequel._replace(is_next=is_next or sequel.is_next)
    return list(merged.values())


def _body(record: Evidence, before: Evidence) -> list[Span]:
    """Without the headings and the overlap that a passage shares with the one before it."""
    return [span for span in sentences(record.text) if span.of(record.text) not in before.text]


def _telling(other: Reading) -> Span:
    """The sentence of another source that comes closest to answering."""
    text, asked = other.record.text, stems(other.question)
    if other.check:
        return other.span
    return max(sentences(text), key=lambda span: len(asked & stems(span.of(text))))


def updates(tool: Reasoner, found: Sequence[Sequel], policy: Policy) -> list[tuple[Reading, Json]]:
    """Each overruled reading, with the citation of its sequel and any `answer` given there."""
    change = tool.wording.render("change")
    suspects = [
        (sequel, answer)
        for sequel, answer in zip(found, _new_answers(tool, found), strict=True)
        if answer or (sequel.is_next and cues.points_back(sequel.text))
    ]
    checks = check(tool, [(s.text, c) for s, a in suspects for c in (change, *_claims(s, a))])

    def overrules(sequel: Sequel, answer: str | None) -> bool:
        text, question = sequel.text, sequel.reading.question
        changed = checks[text, change]["distribution"]["support"] > MAJORITY
        changes = changed or cues.tells_of_change(text)
        denies_old, *denies_new = (
            checks[text, claim]["distribution"]["contradiction"] > policy.max_contradiction
            for claim in _claims(sequel, answer)
        )
        if not answer:  # "It was called off" gives no other answer
            denies = denies_old and cues.asks_yes_or_no(question) and cues.opens_with_subject(text)
            return changes or denies
        # A fact about something else denies both claims, and a further detail neither.
        if any(denies_new):
            shared = stems(question) & stems(text) - stems(answer)
            return changes and not any(len(stem) > 3 for stem in shared)
        goes_on = sequel.is_next and cues.points_back(text)
        return denies_old or changes or goes_on or agree(sequel.alone or "", answer)

    return [
        (sequel.reading, citation(sequel.record, sequel.span) | {"answer": answer})
        for sequel, answer in suspects
        if overrules(sequel, answer)
    ]


def _claims(sequel: Sequel, answer: str | None) -> list[str]:
    """The old one, and any new one."""
    return [sequel.reading.claim, *([statement(sequel.reading.question, answer)] if answer else [])]


def _new_answers(tool: Reasoner, found: Sequence[Sequel]) -> list[str | None]:
    """The answer after each sequel, if it is in that sequel's words and differs from the old."""
    prompts = {
        sequel: tool.wording.render(
            "update",
            earlier=sequel.reading.cited,
            later=sequel.text,
            task=sequel.reading.question.strip().rstrip("?"),
        )
        for sequel in found
        if not cues.asks_yes_or_no(sequel.reading.question)
    }
    new = {
        sequel: reply
        for sequel, (reply, _) in zip(prompts, ask(tool, list(prompts.values())), strict=True)
        if occurrences(reply, sequel.text)
        and not occurrences(reply, sequel.reading.cited)
        and not agree(reply, sequel.reading.answer or "")
    }
    return list(map(new.get, found))
