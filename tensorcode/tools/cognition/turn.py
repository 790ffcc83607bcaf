"""One turn of a cognitive chat. It works on a fork, so it can be abandoned at any point."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import TypeVar

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import DialogueError
from tensorcode.files import blaming
from tensorcode.limits import MAX_SOURCES, MAX_TOKENS
from tensorcode.text.cues import follows_up
from tensorcode.text.quotes import terms
from tensorcode.tools.cognition.answering import Answer, ReadAnswer
from tensorcode.tools.cognition.corrections import corrected_answer
from tensorcode.tools.cognition.findings import find_candidates
from tensorcode.tools.cognition.inquiry import Inquiry
from tensorcode.tools.cognition.memory import UNSCORED
from tensorcode.tools.cognition.records import Evidence, RetrievalHit
from tensorcode.tools.cognition.session import CognitiveSession, provenance
from tensorcode.tools.cognition.verification import verify_claims
from tensorcode.tools.proposer import DEFAULT_COUNT
from tensorcode.tools.text_writer import TextWriter

Result = TypeVar("Result")
_CHANGES = ("evidence", "revisions", "remove_evidence")


class Turn:
    def __init__(
        self, bot: TextWriter, mind: CognitiveSession, history: Sequence[Json], value: object
    ) -> None:
        given = value if isinstance(value, Mapping) else {"question": value}
        given = checks.fields(given, "the input", ["question"], _CHANGES)
        self.bot, self.mind = bot, mind.fork()
        self.question = checks.text(given["question"], "question")
        self.history = [{"role": message["role"], "text": message["text"]} for message in history]
        self.dropped: list[str] = []
        self.touched = self._apply(*(checks.items(given.get(k, []), k) for k in _CHANGES))
        self.dialogue = self._recent_dialogue()
        self.inquiry = self._with_dialogue(self._inquire)

    def _apply(self, evidence: list[Json], revisions: list[Json], removals: list[str]) -> set[str]:
        """Change the evidence, and return the logical ids that were supplied or revised."""
        mind, records = self.mind, turn_evidence(evidence)
        touched = {record.id for record in records}
        for index, entry in enumerate(revisions):
            given = checks.fields(
                entry, f"revisions[{index}]", ("evidence_id", "text"), ["source_id"]
            )
            touched.add(checks.identifier(given["evidence_id"], f"revisions[{index}].evidence_id"))
        keep = touched | {checks.identifier(name, "remove_evidence") for name in removals}
        needed = sum(record.id not in mind.ledger.records for record in records) + len(revisions)
        self.dropped += mind.make_room(mind.ledger, keep, needed)
        mind.ingest(records)
        for entry in revisions:
            mind.revise_evidence(**entry)
        for name in removals:
            mind.remove_evidence(name)
        return touched

    def _recent_dialogue(self) -> list[Json]:
        """The latest whole exchanges that fit the limit on conversation context."""
        tool, limit = (
            self.bot.investigator,
            self.bot.config["cognition"]["conversation_context_tokens"],
        )
        count = 0
        while count < len(self.history):
            block = [self.bot.prompts.dialogue(self.history[-count - 2 :])]
            tokenizers = (self.bot.tokenizer, tool.generator.tokenizer)
            longest = max(each.encode(block, MAX_TOKENS)[0].full_length for each in tokenizers)
            if longest > limit or tool.tokenize(block)[0].cut:
                break
            count += 2
        return self.history[len(self.history) - count :]

    def _with_dialogue(self, attempt: Callable[[list[Json]], Result]) -> Result:
        """Old exchanges give way to the question and its evidence."""
        while self.dialogue:
            with suppress(DialogueError):
                return attempt(self.dialogue)
            self.dialogue = self.dialogue[2:]
        return attempt([])

    def _inquire(self, dialogue: list[Json]) -> Inquiry:
        tool = self.bot.investigator
        case = tool.case_of({"question": self.question, "conversation_context": dialogue})
        case.candidates = []  # not the labels that the ranker may have been trained on
        inquiry = self.mind.inquiry(case)
        if correction := self._correction():
            inquiry.settle_by(correction)
        elif dialogue and not inquiry.reads_apart:
            tool.proposal_prompt(case)
        return inquiry

    def _correction(self) -> Evidence | None:
        """The latest for this question. "When was it built?" is the same one only if repeated."""
        is_repeated = self.history and terms(self.history[-2]["text"]) == terms(self.question)
        if follows_up(self.question) and self.history and not is_repeated:
            return None
        newest_first = reversed(self.mind.active_evidence)
        return next((r for r in newest_first if corrected_answer(r, self.question)), None)

    def answer_prompt(self, model: str) -> str | None:
        self.cognition, ledger = self.mind.conclusion(self.inquiry, model)
        self.dropped += self.mind.make_room(ledger, self.touched)
        chosen = self.cognition["selected_id"]
        selected = next((c for c in self.cognition["candidates"] if c["id"] == chosen), None)
        self.answer: Answer
        if self.inquiry.reads_apart or self.inquiry.correction:
            self.answer = ReadAnswer.of(self.bot, self.inquiry, selected)
            if not selected or self.inquiry.correction:
                return None
        else:
            self.answer = Answer(self.bot, self.question, self.inquiry.records, selected)
        return self._with_dialogue(self.answer.prompt_with)

    def receipt(self, verified: list[Json]) -> Json:
        self.answer.judge(verified, self.mind.policy)
        settings = self.bot.config["cognition"]
        abstention = settings.get("abstention_text") or self.bot.prompts.render("abstention")
        reply, nothing = self.answer.reply, {"reason": "nothing_found", "sources": []}
        return {
            "text": abstention if reply is None else reply,
            "citations": [] if reply is None else checks.plain(self.cognition["citations"]),
            "abstention": None if reply else checks.plain(self.cognition["abstention"] or nothing),
            "cognition": self.cognition,
            "conversation_context": checks.plain(self.dialogue),
            "conversation_context_truncated": len(self.dialogue) < len(self.history),
            **self.answer.receipt(),
            "verification_scope": self.cognition["verification_scope"],
            "retained_evidence_ids": self._retain(),
            "dropped_evidence_ids": self.dropped,
            "retention_policy": "With memory, a turn that succeeds stores the evidence it brought.",
            "capabilities": self.bot.capabilities,
        }

    def _retain(self) -> list[str]:
        mind, memory = self.mind, self.mind.memory
        if memory is None:
            return []
        active = map(mind.ledger.current, sorted(self.touched.intersection(mind.ledger.active)))
        new = [record for record in active if record.id not in memory.entries]
        if new:
            mind.store([RetrievalHit(r, UNSCORED, mind.episode_id, self.question) for r in new])
        return [record.id for record in new]


def finish_turns(bot: TextWriter, turns: Sequence[Turn]) -> list[Json]:
    """The receipt of each turn. Every model takes all the turns as one batch."""
    if not turns:
        return []
    count = bot.config["cognition"].get("proposal_count", DEFAULT_COUNT)
    find_candidates(bot.investigator, [turn.inquiry for turn in turns], count, turns[0].mind.policy)
    model = provenance(bot.investigator)
    prompts = [turn.answer_prompt(model) for turn in turns]
    wanted = [prompt for prompt in prompts if prompt is not None]
    drafts = iter(bot.generate_batch(wanted) if wanted else ())
    claims = [
        [] if prompt is None else turn.answer.claims(next(drafts))
        for turn, prompt in zip(turns, prompts, strict=True)
    ]
    verified = iter(verify_claims(bot.investigator, list(chain(*claims))))
    return [t.receipt([next(verified) for _ in own]) for t, own in zip(turns, claims, strict=True)]


def turn_evidence(entries: object) -> list[Evidence]:
    records = []
    for index, entry in enumerate(checks.items(entries, "evidence", 0, MAX_SOURCES)):
        given = vars(entry) if isinstance(entry, Evidence) else entry
        given = checks.fields(given, f"evidence[{index}]", ("source_id", "text"), ["id"])
        with blaming(f"evidence[{index}]"):
            records.append(Evidence(**{"id": given["source_id"]} | given))
    return records
