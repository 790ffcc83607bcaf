"""One question of a session: gathering the evidence for it, and judging what was found."""

from dataclasses import dataclass
from itertools import islice

import torch

from tensorcode.checks import Json
from tensorcode.errors import DialogueError
from tensorcode.record_files import as_json
from tensorcode.tools.cognition.embedding import Embedder
from tensorcode.tools.cognition.ledger import Ledger
from tensorcode.tools.cognition.memory import Memory
from tensorcode.tools.cognition.policy import Policy, Screening
from tensorcode.tools.cognition.reasoner import Reasoner
from tensorcode.tools.cognition.records import Evidence, RetrievalHit
from tensorcode.tools.cognition.relevance import most_relevant
from tensorcode.tools.ranking_inputs import Case


@dataclass
class Inquiry:
    tool: Reasoner
    case: Case  # its evidence is `records`, each under its own id
    records: tuple[Evidence, ...] = ()
    set_aside: tuple[str, ...] = ()  # active, but less relevant than those in `records`
    hits: tuple[RetrievalHit, ...] = ()
    query: str | None = None  # None without memory

    def recall(self, memory: Memory, ledger: Ledger, episode_id: str, count: int) -> None:
        embedder, wording, screening = Embedder(self.tool), self.tool.wording, self.tool.screening
        self.query = self.case.task
        if dialogue := wording.dialogue(self.case.dialogue):
            self.query = wording.render("retrieval_query", dialogue=dialogue, task=self.case.task)
            if embedder.tokenize([self.query])[0].cut:
                raise DialogueError("with conversation_context, the retrieval query is too long")
        skipped = ledger.archived | {record.id for record in ledger.active_evidence}
        hits = memory.nearest(self.query, embedder)
        found = (h for h in hits if h.episode_id != episode_id and h.evidence.id not in skipped)
        self.hits = tuple(islice(found, count))
        if screening and self.hits:
            cosines = torch.tensor([hit.score for hit in self.hits])
            related = embedder.relevance(cosines) >= screening.min_relevance
            self.hits = self.hits[: int(related.sum())]

    def gather(self, active: tuple[Evidence, ...]) -> None:
        if screening := self.tool.screening:
            queries = [self.case.task, *(candidate["text"] for candidate in self.case.candidates)]
            texts = [record.text for record in active]
            kept = most_relevant(Embedder(self.tool), texts, queries, screening.max_sources)
            self.set_aside = tuple(r.id for place, r in enumerate(active) if place not in kept)
            active = tuple(active[place] for place in kept)
        self.records = (*active, *(hit.evidence for hit in self.hits))
        self.case.evidence = [record.as_source() for record in self.records]

    def receipt(self, candidates: list[Json], policy: Policy) -> Json:
        """From the candidates of the tool's own receipt for `case`."""
        screening = None if self.case.candidates else self.tool.screening
        for candidate in candidates:
            _name_sources(candidate, self.records)
            candidate["epistemic_status"] = "hypothesis"
            candidate["verification_coverage"] = (
                "the relevant pieces of each source" if self.tool.screening else "each source whole"
            )
            candidate["accepted_by_policy"] = is_accepted(candidate, policy, screening)
        selected = best([c for c in candidates if c["accepted_by_policy"]], screening)
        receipt = {
            "question": self.case.task,
            "selected_id": selected and selected["id"],
            "abstained": selected is None,
            "candidates": candidates,
            "evidence": list(map(as_json, self.records)),
            "set_aside_evidence_ids": list(self.set_aside),
            "retrieval": list(map(as_json, self.hits)),
            "retrieval_encoder": self.query and Embedder(self.tool).description(),
            "verification_scope": self.tool.config["verification_scope"],
            "policy": policy.description(),
            "semantics": "The selected text passed the policy. It is still only a hypothesis.",
        }
        if self.case.dialogue:
            receipt |= {"conversation_context": self.case.dialogue, "retrieval_query": self.query}
        return receipt


def is_accepted(candidate: Json, policy: Policy, screening: Screening | None) -> bool:
    likely = screening is None or candidate["likelihood"] >= screening.min_likelihood
    return likely and policy.accepts(candidate)


def best(accepted: list[Json], screening: Screening | None) -> Json | None:
    key = "likelihood" if screening and not screening.trust_ranker else "predicted_score"
    return max(accepted, key=lambda candidate: candidate[key], default=None)


def _name_sources(verified: Json, records: tuple[Evidence, ...]) -> None:
    """Checks come back under record ids; give them their real sources again."""
    sources = {record.id: record.source_id for record in records}
    for check in verified["verifications"]:
        check |= {"evidence_id": check["source_id"], "source_id": sources[check["source_id"]]}
    if joint := verified.get("joint_verification"):
        ids = joint["source_ids"]
        joint |= {"evidence_ids": ids, "source_ids": [sources[name] for name in ids]}
