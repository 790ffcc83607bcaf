"""One question of a session: gathering the evidence for it, and judging what was found."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice, pairwise

import torch

from tensorcode.checks import Json
from tensorcode.errors import DialogueError
from tensorcode.record_files import as_json
from tensorcode.text.cues import follows_up
from tensorcode.text.prompts import UNANSWERABLE
from tensorcode.text.quotes import occurrences, stems
from tensorcode.tools.cognition.corrections import SOURCE, as_statement, corrected_answer
from tensorcode.tools.cognition.documents import Documents
from tensorcode.tools.cognition.embedding import Embedder
from tensorcode.tools.cognition.ledger import Ledger
from tensorcode.tools.cognition.memory import Memory
from tensorcode.tools.cognition.policy import Policy, Screening
from tensorcode.tools.cognition.reading import Reading, citation, prepared
from tensorcode.tools.cognition.reasoner import Reasoner
from tensorcode.tools.cognition.records import Evidence, RetrievalHit
from tensorcode.tools.cognition.relevance import most_relevant
from tensorcode.tools.cognition.verdict import Verdict, abstention, citations, is_accepted, verdict
from tensorcode.tools.ranking_inputs import Case

_RERANKED = 20  # the nearest passages, which a reranker puts in order


@dataclass
class Inquiry:
    tool: Reasoner
    case: Case  # its evidence is `records`, each under its own id
    records: tuple[Evidence, ...] = ()
    set_aside: tuple[str, ...] = ()  # active, but less relevant than those in `records`
    hits: tuple[RetrievalHit, ...] = ()
    query: str | None = None  # None without memory or documents
    following: dict[str, Evidence] = field(default_factory=dict)  # the record after one, by id
    readings: list[Reading] = field(default_factory=list)
    correction: Evidence | None = None  # the user's answer to just this question
    candidates: list[Json] = field(default_factory=list)

    @property
    def reads_apart(self) -> bool:
        screening = self.tool.screening
        return bool(screening and screening.read_apart and not self.case.candidates)

    @property
    def _context(self) -> list[Json]:
        """Other topics mislead a reader, so it sees only the exchanges that a question leans on."""
        messages = self.case.dialogue
        if not self.reads_apart:
            return messages
        asked = [n for n, message in enumerate(messages) if message["role"] == "user"]
        start = max((n for n in asked if not follows_up(messages[n]["text"])), default=0)
        return messages[start:] if follows_up(self.case.task) else []

    def _query(self, embedder: Embedder) -> str:
        self.query, wording = self.case.task, self.tool.wording
        if dialogue := wording.dialogue(self._context):
            self.query = wording.render("retrieval_query", dialogue=dialogue, task=self.case.task)
            if embedder.tokenize([self.query], "query")[0].cut:
                raise DialogueError("with conversation_context, the retrieval query is too long")
        return self.query

    def recall(self, memory: Memory, ledger: Ledger, episode_id: str, count: int) -> None:
        embedder = Embedder(self.tool)
        hits = memory.nearest(self._query(embedder), embedder)
        self.hits += self._related(
            (h for h in hits if h.episode_id != episode_id), ledger, count, embedder
        )
        self._follow(memory.following, ledger)

    def consult(self, documents: Documents, ledger: Ledger) -> None:
        embedder, settings = Embedder(self.tool), self.tool.screening or Screening()
        nearest = documents.nearest(query := self._query(embedder), embedder)
        count = max(settings.max_passages, _RERANKED * settings.rerank)
        hits = self._related(nearest, ledger, count, embedder)
        if settings.rerank and len(hits) > 1:
            listed = [{"id": hit.evidence.id, "text": hit.evidence.text} for hit in hits]
            (ranked,) = self.tool.receipts([Case(query, [], listed, [])])
            scores = {c["id"]: c["predicted_score"] for c in ranked["candidates"]}
            hits = tuple(sorted(hits, key=lambda hit: -scores[hit.evidence.id]))
        self.hits += hits[: settings.max_passages]
        self._follow(documents.following, ledger)

    def _follow(self, following: Mapping[str, Evidence], ledger: Ledger) -> None:
        for hit in self.hits:
            after = following.get(hit.evidence.id)
            if after and after.id not in ledger.archived:
                self.following[hit.evidence.id] = after

    def _related(
        self, hits: Iterator[RetrievalHit], ledger: Ledger, count: int, embedder: Embedder
    ) -> tuple[RetrievalHit, ...]:
        taken = (*ledger.active_evidence, *(hit.evidence for hit in self.hits))
        skipped = ledger.archived | {record.id for record in taken}
        found = tuple(islice((hit for hit in hits if hit.evidence.id not in skipped), count))
        if (screening := self.tool.screening) and found:
            cosines = torch.tensor([hit.score for hit in found])
            return found[: int((embedder.relevance(cosines) >= screening.min_relevance).sum())]
        return found

    def gather(self, active: tuple[Evidence, ...]) -> None:
        self.following |= {a.id: b for a, b in pairwise(active) if b.source_id != SOURCE}
        if screening := self.tool.screening:
            queries = [self.case.task, *(candidate["text"] for candidate in self.case.candidates)]
            texts = [record.text for record in active]
            kept = most_relevant(Embedder(self.tool), texts, queries, screening.max_sources)
            self.set_aside = tuple(r.id for place, r in enumerate(active) if place not in kept)
            active = tuple(active[place] for place in kept)
        self.records = (*active, *(hit.evidence for hit in self.hits))
        self.case.evidence = [record.as_source() for record in self.records]
        if self.reads_apart:
            dialogue = self.tool.wording.dialogue(self._context)
            self.readings = [
                prepared(self.tool, self.case.task, as_statement(record), dialogue)
                for record in _on_topic(self.records, self._context)
            ]

    def settle_by(self, correction: Evidence) -> None:
        """The user's own answer needs no reading and no check."""
        self.correction, self.records, self.readings, self.hits = correction, (correction,), [], ()
        answer = corrected_answer(correction, self.case.task)
        cited = citation(correction)
        if answer != UNANSWERABLE:
            own = {"id": correction.id, "text": answer, "origin": "supplied", "citation": cited}
            self.candidates = [own | {"verifications": []}]

    def receipt(self, policy: Policy) -> Json:
        candidates = self.candidates
        screening = None if self.case.candidates else self.tool.screening
        for candidate in candidates:
            _name_sources(candidate, self.records)
            candidate["epistemic_status"] = "hypothesis"
            candidate["verification_coverage"] = (
                "the relevant pieces of each source" if self.tool.screening else "each source whole"
            )
            is_given = self.correction is not None
            candidate["accepted_by_policy"] = is_given or is_accepted(candidate, policy, screening)
        if self.correction:
            found = Verdict(next(iter(candidates), None), candidates)
        else:
            found = verdict(candidates, policy, screening)
        receipt = {
            "question": self.case.task,
            "selected_id": found.selected and found.selected["id"],
            "abstained": found.selected is None,
            "citations": citations(found, self.records),
            "abstention": abstention(found, candidates, policy, self.records),
            "candidates": candidates,
            "evidence": list(map(as_json, self.records)),
            "set_aside_evidence_ids": list(self.set_aside),
            "retrieval": list(map(as_json, self.hits)),
            "retrieval_encoder": self.query and Embedder(self.tool).description(),
            "verification_scope": self.tool.config["verification_scope"],
            "policy": policy.description(),
            "semantics": "The selected text passed the policy. It is still only a hypothesis.",
        }
        if self.reads_apart:
            receipt["readings"] = [
                {"evidence_id": r.record.id, "answer": r.answer, "likelihood": r.likelihood}
                for r in self.readings
            ]
        if self.case.dialogue:
            receipt |= {"conversation_context": self.case.dialogue, "retrieval_query": self.query}
        return receipt


def _on_topic(records: tuple[Evidence, ...], context: list[Json]) -> list[Evidence]:
    """Any source has an answer to "When did it open?", so only those on the topic are asked."""
    if not (context and records):
        return list(records)
    topic = {stem for stem in stems(context[0]["text"]) if len(stem) > 3 or stem.isdigit()}
    shared = [len(topic & stems(record.text)) for record in records]
    return [
        record
        for record, count in zip(records, shared, strict=True)
        if count == max(shared) or occurrences(context[-1]["text"], record.text)
    ]


def _name_sources(verified: Json, records: tuple[Evidence, ...]) -> None:
    """Checks come back under record ids; give them their real sources again."""
    sources = {record.id: record.source_id for record in records}
    for check in verified["verifications"]:
        check |= {"evidence_id": check["source_id"], "source_id": sources[check["source_id"]]}
    for cited in (verified.get("citation"), *verified.get("updates", ())):
        if cited and cited["source_id"] == SOURCE:  # it was read in other words than it has
            cited |= citation(next(r for r in records if r.id == cited["evidence_id"]))
    if joint := verified.get("joint_verification"):
        ids = joint["source_ids"]
        joint |= {"evidence_ids": ids, "source_ids": [sources[name] for name in ids]}
