"""Revisable evidence and episodic memory around one Investigator."""

import copy
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, Self

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.files import PathLike, fingerprint, write_json
from tensorcode.limits import MAX_SOURCES
from tensorcode.networks.weight_changes import forget_digests, weights_digest
from tensorcode.record_files import as_json, record_from
from tensorcode.text.prompts import DEFAULTS, READING
from tensorcode.tools.cognition.embedding import Embedder
from tensorcode.tools.cognition.findings import find_candidates
from tensorcode.tools.cognition.inquiry import Inquiry
from tensorcode.tools.cognition.ledger import FIELDS, Ledger
from tensorcode.tools.cognition.memory import UNSCORED, Memory
from tensorcode.tools.cognition.policy import MemorySettings, Policy, settings_from
from tensorcode.tools.cognition.reasoner import Reasoner
from tensorcode.tools.cognition.records import Evidence, RetrievalHit
from tensorcode.tools.cognition.state import CognitiveState
from tensorcode.tools.guard import Guard
from tensorcode.tools.proposer import DEFAULT_COUNT
from tensorcode.tools.ranking_inputs import Case

MAX_RECORDS = 256
#: With screening, a question costs about the same however much evidence is held.
SCREENED_MAX_RECORDS = 4096
_VERSION = 2
_FIELDS = ("schema_version", "policy", "retrieval_k", "memory", *FIELDS)


@dataclass
class _Shelf:
    """What forks that share a memory have in common."""

    memory: Memory | None
    guard: Guard = field(default_factory=Guard)


def provenance(tool: Reasoner) -> str:
    """It changes with anything that could change the tool's conclusions."""
    wording = {key: text for key, text in DEFAULTS.items() if key not in READING}
    wording |= tool.stored_prompts() if tool.screening and tool.screening.read_apart else {}
    wording |= tool.prompts.given
    return fingerprint([weights_digest(tool), tool.fingerprint, wording])


class CognitiveSession:
    """Ledger and memory are immutable and swapped in last, so a failed call changes nothing."""

    def __init__(
        self,
        tool: Reasoner,
        policy: Mapping[str, float] | None = None,
        memory: Mapping[str, int] | None = None,
        max_records: int | None = None,
    ) -> None:
        if not (isinstance(policy, Mapping | None) and isinstance(memory, Mapping | None)):
            raise TypeError("policy and memory must each be a dictionary or None")
        if max_records is None:
            max_records = SCREENED_MAX_RECORDS if tool.screening else MAX_RECORDS
        settings = settings_from(MemorySettings, memory or {}, "memory")
        self.tool, self.top_k = tool, settings.top_k
        self.policy = settings_from(Policy, policy or {}, "policy")
        self.ledger = Ledger(CognitiveState(checks.integer(max_records, "max_records")))
        self._shelf = _Shelf(None if memory is None else Memory(settings.capacity))

    @property
    def state(self) -> CognitiveState:
        with self._shelf.guard:
            self.ledger = self._live()
            return self.ledger.state

    @property
    def active_evidence(self) -> tuple[Evidence, ...]:
        return self.ledger.active_evidence

    @property
    def episode_id(self) -> str:
        return f"episode-{self.ledger.episode}"

    @property
    def memory(self) -> Memory | None:
        return self._shelf.memory

    def current(self, evidence_id: str) -> Evidence:
        """The latest version of a record, a memory or a passage."""
        with self._shelf.guard:
            return self._knowing(evidence_id).current(evidence_id)

    def ingest(self, evidence: Iterable[Evidence]) -> CognitiveState:
        with self._shelf.guard:
            return self._commit(self._live().ingested(self._checked(evidence)))

    def revise_evidence(
        self, evidence_id: str, text: str, source_id: str | None = None
    ) -> CognitiveState:
        with self._shelf.guard:
            before, memory = self._knowing(evidence_id), self.memory
            after = before.revised(evidence_id, text, source_id)
            if memory and (old := memory.entries.get(before.current(evidence_id).id)):
                entry = replace(old, evidence=after.current(evidence_id), outcome="")
                memory = memory.without([old.evidence.id]).adding([entry], Embedder(self.tool))
            return self._commit(after, memory)

    def remove_evidence(self, evidence_id: str) -> CognitiveState:
        """Never use it again. Its text stays on record; `erase_evidence` deletes that too."""
        with self._shelf.guard:
            return self._commit(self._knowing(evidence_id).removed(evidence_id))

    def erase_evidence(self, evidence_id: str) -> CognitiveState:
        """Delete every version, and all conclusions, since those may quote it."""
        with self._shelf.guard:
            ledger = self._knowing(evidence_id)
            if passage := self._passages().get(evidence_id):
                file = passage.evidence.source_id
                raise InputError(f"this passage is in {file}; remove it, or delete it there")
            versions = ledger.versions(evidence_id)
            ledger = replace(ledger, state=ledger.state.without_conclusions()).without(versions)
            return self._commit(ledger, self.memory and self.memory.without(versions))

    def new_episode(self) -> CognitiveState:
        with self._shelf.guard:
            return self._commit(self._live().in_new_episode())

    def remember(
        self,
        evidence_id: str,
        *,
        episode_id: str | None = None,
        question: str = "",
        outcome: str = "",
    ) -> None:
        with self._shelf.guard:
            episode = self.episode_id if episode_id is None else episode_id
            record = self.ledger.current(evidence_id)
            self.store([RetrievalHit(record, UNSCORED, episode, question, outcome)])

    def remember_all(self, evidence: Iterable[Evidence], *, episode_id: str = "library") -> None:
        """Fill memory in bulk, without activating anything or pushing anything out."""
        with self._shelf.guard:
            records, memory = self._checked(evidence), self._required_memory()
            needed = len(memory.entries.keys() | {record.id for record in records})
            if needed > memory.capacity:
                raise InputError(f"this needs a memory capacity of {needed}, not {memory.capacity}")
            self.ledger.ingested(records)  # refuses what the state knows otherwise
            self.store([RetrievalHit(record, UNSCORED, episode_id) for record in records])

    def store(self, entries: Sequence[RetrievalHit]) -> None:
        with self._shelf.guard:
            self._shelf.memory = self._required_memory().adding(entries, Embedder(self.tool))

    def rebuild_memory(self) -> None:
        """Embed every entry again, as is needed once the encoder has been trained."""
        with self._shelf.guard:
            self._shelf.memory = self._required_memory().rebuilt(Embedder(self.tool))

    def retrieve(
        self, question: str, *, k: int = 5, exclude_episode_id: str | None = None
    ) -> tuple[RetrievalHit, ...]:
        with self._shelf.guard:
            memory, archived = self._required_memory(), self.ledger.archived
        hits = memory.nearest(checks.text(question, "question"), Embedder(self.tool))
        kept = (h for h in hits if h.episode_id != exclude_episode_id)
        count = min(checks.integer(k, "k", minimum=0), len(memory.entries))
        return tuple(islice((h for h in kept if h.evidence.id not in archived), count))

    def investigate(
        self,
        question: str,
        *,
        hypotheses: Sequence[Json] | None = None,
        count: int = DEFAULT_COUNT,
        episode_id: str | None = None,
        conversation_context: Sequence[Json] | None = None,
    ) -> Json:
        """Select the best hypothesis that the policy accepts, or abstain."""
        given = {"hypotheses": hypotheses, "conversation_context": conversation_context}
        inputs = {"question": question} | {k: v for k, v in given.items() if v is not None}
        with self._shelf.guard:
            inquiry = self.inquiry(self.tool.case_of(inputs), episode_id)
            find_candidates(self.tool, [inquiry], count, self.policy)
            receipt, ledger = self.conclusion(inquiry, provenance(self.tool))
            self._commit(ledger)
        return receipt

    def inquiry(self, case: Case, episode_id: str | None = None) -> Inquiry:
        inquiry = Inquiry(self.tool, case)
        episode = self.episode_id if episode_id is None else episode_id
        if self.memory is not None:
            checks.identifier(episode, "episode_id")
            inquiry.recall(self.memory, self.ledger, episode, self.top_k)
        if self.tool.documents is not None:
            inquiry.consult(self.tool.documents, self.ledger)
        inquiry.gather(self.active_evidence)
        return inquiry

    def conclusion(self, inquiry: Inquiry, model: str) -> tuple[Json, Ledger]:
        """The receipt, and the ledger that records it."""
        receipt = inquiry.receipt(self.policy)
        ledger = self.ledger.under(model).joined(h.evidence for h in inquiry.hits)
        generated = not (inquiry.case.candidates or inquiry.correction)
        ledger = ledger.concluded(receipt["candidates"], generated, receipt["selected_id"])
        facts = {"state_revision": ledger.state.revision, "model_provenance": ledger.provenance}
        return receipt | facts, ledger

    def make_room(self, ledger: Ledger, keep: Collection[str], spare: int = 0) -> list[str]:
        """Commit `ledger` with `spare` places free, and return the evidence given up for that."""
        memory, limit = self.memory, ledger.state.max_records
        ledger = self._pruned(ledger.limited_to(limit - spare), memory)
        # A passage that was revised or removed must not come back from its file.
        overruled = filter(self._passages().__contains__, ledger.archived)
        dropped = ledger.surplus({*keep, *overruled})
        # Without its mark in the ledger, a removed entry would be retrieved again.
        memory = memory and memory.without(ledger.archived.intersection(dropped))
        self._commit(ledger.without(dropped).limited_to(limit), memory)
        return dropped

    def fork(self, *, copy_memory: bool = True) -> Self:
        with self._shelf.guard:
            fork = copy.copy(self)
            if copy_memory:
                fork._shelf = _Shelf(self.memory)
        return fork

    def invalidate_fingerprint(self) -> None:
        """Hash the weights afresh, after a write that PyTorch did not count."""
        forget_digests(self.tool)
        self.tool.sentence_cache = type(self.tool.sentence_cache)()

    def snapshot(self) -> Json:
        with self._shelf.guard:
            ledger, memory = self._live(), self.memory
        settings = {"policy": as_json(self.policy), "retrieval_k": self.top_k}
        stored = {"schema_version": _VERSION, "memory": memory and memory.snapshot()}
        return stored | settings | ledger.snapshot()

    def save(self, path: PathLike) -> None:
        write_json(path, self.snapshot())

    @classmethod
    def restored(cls, tool: Reasoner, snapshot: Any) -> Self:
        stored = checks.fields(snapshot, "the snapshot", _FIELDS, optional=())
        checks.choice(stored["schema_version"], "schema_version", [_VERSION])
        session = cls(tool)
        session.policy = record_from(Policy, stored["policy"], "policy")
        session.top_k = checks.integer(stored["retrieval_k"], "retrieval_k", 0, MAX_SOURCES)
        session.ledger = Ledger.restored(stored)
        if stored["memory"] is not None:
            session._shelf.memory = memory = Memory.restored(stored["memory"], Embedder(tool))
            session.ledger.joined(entry.evidence for entry in memory.entries.values())
        return session

    def _live(self) -> Ledger:
        ledger = self.ledger
        return ledger if ledger.provenance is None else ledger.under(provenance(self.tool))

    def _knowing(self, evidence_id: str) -> Ledger:
        """The live ledger, with this record if so far only memory or the documents hold it."""
        name = checks.identifier(evidence_id, "evidence_id")
        entry = (self.memory and self.memory.entries.get(name)) or self._passages().get(name)
        return self._live().joined([entry.evidence] if entry else [])

    def _passages(self) -> Mapping[str, RetrievalHit]:
        return {} if self.tool.documents is None else self.tool.documents.memory.entries

    def _required_memory(self) -> Memory:
        if self.memory is None:
            raise InputError("this session has no memory; make it with memory={}")
        return self.memory

    def _checked(self, evidence: Iterable[Evidence]) -> list[Evidence]:
        if not isinstance(evidence, Iterable) or isinstance(evidence, str | Mapping):
            raise checks.refusal("evidence", "a list of Evidence records", evidence)
        records: dict[str, Evidence] = {}
        remembered = self.memory.entries if self.memory else {}
        for record in evidence:
            if not isinstance(record, Evidence):
                raise checks.refusal("each piece of evidence", "an Evidence record", record)
            if record.id in records:
                raise InputError(f"evidence repeats the id {record.id!r:.60}")
            if record.id in remembered and remembered[record.id].evidence != record:
                raise InputError(f"{record.id!r:.60} is remembered with other content; revise it")
            records[record.id] = record
        return list(records.values())

    def _pruned(self, ledger: Ledger, memory: Memory | None) -> Ledger:
        passages, entries = self._passages(), memory.entries if memory else {}
        return ledger.pruned(lambda name: name in entries or name in passages)

    def _commit(self, ledger: Ledger, memory: Memory | None = None) -> CognitiveState:
        memory = memory or self.memory
        ledger = self._pruned(ledger, memory)
        if ledger.state.excess > 0:
            raise InputError(
                f"this needs more than max_records ({ledger.state.max_records}) records; "
                "raise max_records, or free some with erase_evidence"
            )
        self.ledger, self._shelf.memory = ledger, memory
        return ledger.state
