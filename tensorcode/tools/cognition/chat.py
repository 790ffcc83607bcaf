"""The conversation of a Chatbot with cognition, and the configuration that switches it on."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any, Self

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.files import PathLike, blaming
from tensorcode.limits import MAX_TOKENS
from tensorcode.tools.chat_session import ChatSession
from tensorcode.tools.cognition.corrections import corrected_answer, correction
from tensorcode.tools.cognition.records import Evidence
from tensorcode.tools.cognition.session import MAX_RECORDS, CognitiveSession
from tensorcode.tools.cognition.state import CognitiveState
from tensorcode.tools.cognition.turn import Turn, finish_turns
from tensorcode.tools.guard import Guard
from tensorcode.tools.investigator import Investigator
from tensorcode.tools.proposer import DEFAULT_COUNT
from tensorcode.tools.text_writer import OnText, TextWriter

SETTINGS = (
    "conversation_context_tokens",
    "proposal_count",
    "abstention_text",
    "max_records",
    "policy",
    "memory",
)
PROMPTS = ("answer", "no_selection", "abstention")
_PARTS = (
    "verifier_labels",
    "encoder_revision",
    "generator_revision",
    "verifier_revision",
    "screening",
)
_ERASED = "[erased]"


def checked_cognition(
    settings: object, investigator: Investigator | None
) -> tuple[Json, Investigator]:
    """A Chatbot's filled `cognition`, and its Investigator, which is built unless it is given."""
    given = checks.fields(settings, "cognition", [] if investigator else ["investigator"], SETTINGS)
    with blaming("cognition"):
        tool = investigator or Investigator(given["investigator"])
        if tool.verifier is None or tool.generator is None or tool.generator.investigator:
            raise InputError("the investigator needs a verifier, and a generator without cognition")
        given = {"conversation_context_tokens": 128} | given
        checks.integer(given["conversation_context_tokens"], SETTINGS[0], maximum=MAX_TOKENS)
        tool.checked_count(given.get("proposal_count", DEFAULT_COUNT))
        if "abstention_text" in given:
            checks.text(given["abstention_text"], "abstention_text")
        for name in ("policy", "memory"):
            if given.get(name) is not None:
                checks.fields(given[name], name)
        _new_mind(tool, given)
    return given | {"investigator": tool.configuration()}, tool


def bootstrap_options(options: Json, policy: object) -> tuple[Json, Json]:
    """Take the fields of `cognition`, and the Investigator's arguments, out of `options`."""
    if "cognition" in options:
        raise InputError(f"there is no cognition option; give its fields directly: {SETTINGS}")
    settings, parts = (
        {key: options.pop(key) for key in keys if key in options} for keys in (SETTINGS, _PARTS)
    )
    asks_for_support = isinstance(policy, Mapping) and {"min_support", "max_unknown"} & {*policy}
    if asks_for_support and isinstance(screening := parts.get("screening", {}), Mapping):
        parts["screening"] = {"trust_quotes": False, **screening}
    return checks.plain(settings | ({} if policy is None else {"policy": policy})), parts


def _new_mind(tool: Investigator, settings: Json) -> CognitiveSession:
    limit = checks.integer(settings.get("max_records", MAX_RECORDS), "max_records")
    return CognitiveSession(tool, settings.get("policy"), settings.get("memory"), limit)


def answer_batch(bot: TextWriter, inputs: Iterable[Any]) -> list[Json]:
    """The receipt that each input would get as the first turn of a new session."""
    mind, turns = _new_mind(bot.investigator, bot.config["cognition"]), []
    for index, value in enumerate(inputs):
        with blaming(f"inputs[{index}]"):
            turns.append(Turn(bot, mind, [], value))
    return finish_turns(bot, turns)


class CognitiveChatSession(ChatSession):
    """Call it with a question, or with a dictionary that also changes the evidence."""

    file_format = 2
    file_fields = (*ChatSession.file_fields, "cognition")

    def __init__(self, bot: TextWriter, system: str | None = None) -> None:
        if system is not None:
            raise InputError("a Chatbot with cognition takes no system message; set its prompts")
        super().__init__(bot)
        self._guard = Guard()
        self.mind = _new_mind(bot.investigator, bot.config["cognition"])

    @property
    def cognitive_state(self) -> CognitiveState:
        return self.mind.state

    def __call__(self, value: Any, *, on_text: OnText | None = None) -> str:
        """`on_text` is given the reply in one piece, as none of it is safe before its check."""
        with self._guard:
            turn = Turn(self.bot, self.mind, self.history, value)
            (receipt,) = finish_turns(self.bot, [turn])
            if turn.dropped:
                warnings.warn(
                    "The session is at max_records, so it gives up its oldest evidence. "
                    "last_result['dropped_evidence_ids'] names it at each turn.",
                    stacklevel=1,
                )
            if on_text:
                on_text(receipt["text"])
            self.commit(turn.question, receipt)
            self.mind = turn.mind
        return str(receipt["text"])

    def correct(self, reply: str) -> None:
        """Replace the latest reply, and answer its question that way from now on."""
        with self._guard:
            if self._history:
                mind, question = self.mind.fork(), self._history[-2]["text"]
                name = f"correction-{mind.ledger.state.revision}"
                record = correction(name, question, checks.text(reply, "the correction"))
                for earlier in mind.active_evidence:
                    if corrected_answer(earlier, question):
                        mind.remove_evidence(mind.ledger.logical_id(earlier.id))
                mind.ingest([record])
                self.mind = mind
            super().correct(reply)

    def reset(self) -> None:
        with self._guard:
            super().reset()
            self.mind = _new_mind(self.bot.investigator, self.bot.config["cognition"])

    def new_episode(self) -> CognitiveState:
        with self._guard:
            state = self.mind.new_episode()
            super().reset()
        return state

    def rebuild_memory(self) -> None:
        with self._guard:
            self.mind.rebuild_memory()

    def remember_all(self, evidence: Iterable[Evidence]) -> None:
        with self._guard:
            self.mind.remember_all(evidence)

    def erase_evidence(self, evidence_id: str) -> None:
        """Delete every version of it, and the replies so far, since those may quote it."""
        with self._guard:
            self.mind.erase_evidence(evidence_id)
            for reply in self._history[1::2]:
                reply["text"] = _ERASED
            self.last_result = None

    def snapshot(self) -> Json:
        with self._guard:
            return super().snapshot() | {"cognition": self.mind.snapshot()}

    def load(self, path: PathLike) -> Self:
        with self._guard:
            return super().load(path)

    def restore(self, stored: Json) -> None:
        fresh = _new_mind(self.bot.investigator, self.bot.config["cognition"])
        with blaming("cognition"):
            mind = CognitiveSession.restored(self.bot.investigator, stored["cognition"])
            if _settings(mind) != _settings(fresh):
                raise InputError("its policy, max_records or memory is not this Chatbot's")
        if not all(message["text"].strip() for message in stored["history"]):
            raise InputError("history holds a blank message")
        self.mind = mind


def _settings(mind: CognitiveSession) -> tuple[object, ...]:
    return mind.policy, mind.ledger.state.max_records, mind.memory and mind.memory.capacity
