"""From a selected hypothesis to a screened reply: the prompt, the draft and its checks."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import DialogueError
from tensorcode.record_files import as_json
from tensorcode.text.claims import is_statement, statement
from tensorcode.text.prompts import largest
from tensorcode.text.quotes import occurrences, terms
from tensorcode.tools.cognition.embedding import Embedder
from tensorcode.tools.cognition.inquiry import Inquiry
from tensorcode.tools.cognition.policy import Policy
from tensorcode.tools.cognition.reading import Reading
from tensorcode.tools.cognition.records import Evidence
from tensorcode.tools.cognition.relevance import excerpts
from tensorcode.tools.cognition.verification import Claim
from tensorcode.tools.text_writer import TextWriter


@dataclass
class Answer:
    bot: TextWriter
    question: str
    records: tuple[Evidence, ...]
    selected: Json | None  # a candidate of the session's receipt
    visible: tuple[Evidence, ...] = ()  # with the text that the prompt shows
    draft: str = ""
    passes: list[Json] = field(default_factory=list)  # the draft's verifications
    accepted: bool = False

    def __post_init__(self) -> None:
        support = {
            check["evidence_id"]: check["distribution"]["support"]
            for check in (self.selected or {}).get("verifications", ())
        }
        ordered = tuple(sorted(self.records, key=lambda record: -support.get(record.id, 0.0)))
        if self._fits(ordered):
            self.visible = ordered
        elif self.bot.investigator.screening:
            self.visible = self._relevant_parts(ordered)
        else:
            self.visible = self._beginnings(ordered)

    def prompt(self, sources: tuple[Evidence, ...], dialogue: str = "") -> str:
        wording = self.bot.prompts
        return wording.render(
            "answer",
            dialogue=dialogue,
            task=self.question,
            hypothesis=self.selected["text"] if self.selected else wording.render("no_selection"),
            evidence=wording.evidence(map(vars, sources)),
        )

    def prompt_with(self, dialogue: list[Json]) -> str:
        block = self.bot.prompts.dialogue(dialogue)
        if block and not self._fits(self.visible, block):
            raise DialogueError("the evidence leaves no room for the conversation")
        return self.prompt(self.visible, block)

    def _fits(self, sources: tuple[Evidence, ...], dialogue: str = "") -> bool:
        limit = self.bot.limit("max_input_tokens")
        return not self.bot.tokenizer.encode([self.prompt(sources, dialogue)], limit)[0].cut

    def _beginnings(self, ordered: tuple[Evidence, ...]) -> tuple[Evidence, ...]:
        def fits(record: Evidence, size: int) -> bool:
            text = record.text[:size]
            return not text.strip() or self._fits((*shown, replace(record, text=text)))

        shown: tuple[Evidence, ...] = ()
        for record in ordered:
            text = record.text[: largest(len(record.text), partial(fits, record))]
            if text.strip():
                shown += (replace(record, text=text),)
        return shown

    def _relevant_parts(self, ordered: tuple[Evidence, ...]) -> tuple[Evidence, ...]:
        def records(parts: list[Json]) -> tuple[Evidence, ...]:
            return tuple(Evidence(**part) for part in parts)

        query = (self.selected or {}).get("claim", self.question)
        embedder, whole = Embedder(self.bot.investigator), list(map(as_json, ordered))
        parts = records(excerpts(embedder, whole, query, lambda part: self._fits(records(part))))
        return parts if self._fits(parts) else self._beginnings(parts)

    @property
    def truncation(self) -> list[Json]:
        shown = {record.id: len(record.text) for record in self.visible}
        return _shortened((record, shown.get(record.id, 0)) for record in self.records)

    def claims(self, draft: str) -> list[Claim]:
        """The draft against what the prompt showed, and against everything if that was less."""
        self.draft = draft
        if not (self.selected and draft.strip() and self.visible):
            return []
        screened = self.bot.investigator.screening
        claim = statement(self.question, draft.strip()) if screened else draft
        verified = self.selected.get("claim", self.selected["text"])
        if claim == verified and not self.truncation and "joint_verification" not in self.selected:
            known = {check["evidence_id"]: check for check in self.selected["verifications"]}
            again = [known[record.id] | {"source_id": record.id} for record in self.visible]
            self.passes = [{"verifications": checks.plain(again)}]
            return []
        shown = [self.visible, self.records] if self.truncation else [self.visible]
        return [Claim(claim, [record.as_source() for record in records]) for records in shown]

    def judge(self, verified: list[Json], policy: Policy) -> None:
        """Given the checks of `claims`. They count as far as the first that fails."""
        passes, self.passes = self.passes + verified, []
        for checked in passes:
            self.passes.append(checked)
            self.accepted = policy.accepts(checked)
            if not self.accepted:
                break

    @property
    def reply(self) -> str | None:
        return self.draft if self.accepted else None

    @property
    def is_cut(self) -> bool:
        """Whether a prompt is too long even with its sources shortened."""
        return not self._fits(self.visible)

    def receipt(self) -> Json:
        visible, full = (self.passes + [{}] * 2)[:2]
        again = [c | {"scope": "full-active-evidence"} for c in full.get("verifications", ())]
        return {
            "response_proposal": {
                "text": self.draft,
                "origin": "model_generation",
                "epistemic_status": "unverified_proposal",
            },
            "abstention_enforced": self.reply is None,
            "realization_sources": list(map(as_json, self.visible)),
            "source_truncation": self.truncation,
            "realization_verifications": [*visible.get("verifications", ()), *again],
            "realization_joint_verification": visible.get("joint_verification"),
            "full_realization_joint_verification": full.get("joint_verification"),
            "realization_semantics": "The reply passed thresholds on a model's scores, no more.",
            "input_truncated": self.is_cut,
        }


@dataclass
class ReadAnswer(Answer):
    """An answer that was read from a source. The writer may word it as a sentence.

    It sees only the cited sentences. If its wording does not pass, the answer stands as read.
    """

    readings: Sequence[Reading] = ()

    @classmethod
    def of(cls, bot: TextWriter, inquiry: Inquiry, selected: Json | None) -> Self:
        cited = [selected["citation"]] if selected else []
        records = tuple(Evidence(c["evidence_id"], c["text"], c["source_id"]) for c in cited)
        return cls(bot, inquiry.case.task, records, selected, readings=inquiry.readings)

    def prompt_with(self, dialogue: list[Json]) -> str:
        return self.prompt(self.visible)

    def claims(self, draft: str) -> list[Claim]:
        self.draft, answer = draft, (self.selected or {})["text"]
        is_sentence = len(terms(draft)) > len(terms(answer)) and is_statement(self.question, draft)
        copies = any(occurrences(draft, record.text) for record in self.records)
        if not (is_sentence and occurrences(answer, draft)) or copies:
            return []
        return [Claim(draft.strip(), [record.as_source() for record in self.records])]

    @property
    def reply(self) -> str | None:
        return self.draft.strip() if self.accepted else (self.selected or {}).get("text")

    @property
    def truncation(self) -> list[Json]:
        return _shortened((reading.record, reading.shown) for reading in self.readings)

    @property
    def is_cut(self) -> bool:
        return any(reading.prompt.tokens.cut for reading in self.readings)


def _shortened(shown: Iterable[tuple[Evidence, int]]) -> list[Json]:
    return [
        {
            "evidence_id": record.id,
            "source_id": record.source_id,
            "included_characters": size,
            "original_characters": len(record.text),
        }
        for record, size in shown
        if size < len(record.text)
    ]
