"""A session's state with the history of each piece of evidence. Every change gives a new ledger."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.tools.cognition.records import Assessment, Evidence, Hypothesis
from tensorcode.tools.cognition.state import CognitiveState

FIELDS = (
    "state",
    "evidence_lineage",
    "active_evidence",
    "inactive_evidence",
    "episode",
    "model_provenance",
)


@dataclass(frozen=True)
class Ledger:
    state: CognitiveState
    lineage: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # logical id → versions
    active: tuple[str, ...] = ()  # logical ids
    archived: frozenset[str] = frozenset()  # version ids
    episode: int = 0
    provenance: str | None = None

    @cached_property
    def records(self) -> dict[str, Evidence]:
        return {record.id: record for record in self.state.evidence}

    @property
    def active_evidence(self) -> tuple[Evidence, ...]:
        return tuple(self.records[self.lineage[name][-1]] for name in self.active)

    def versions(self, logical_id: object) -> tuple[str, ...]:
        name = checks.identifier(logical_id, "evidence_id")
        if name not in self.lineage:
            raise InputError(f"no evidence was first given under the id {name!r:.60}")
        return self.lineage[name]

    def logical_id(self, version: str) -> str:
        return next((name for name, own in self.lineage.items() if version in own), version)

    def current(self, logical_id: object) -> Evidence:
        version = self.versions(logical_id)[-1]
        if version in self.archived:
            raise InputError(f"evidence {logical_id!r:.60} was removed")
        return self.records[version]

    def joined(self, evidence: Iterable[Evidence]) -> Self:
        """Knowing these records too, without activating them."""
        new = []
        for record in evidence:
            if record.id not in self.records:
                new.append(record)
            elif self.records[record.id] != record:
                raise InputError(f"evidence {record.id!r:.60} exists with other content; revise it")
        if not new:
            return self
        state = self.state.revised(evidence=(*self.state.evidence, *new))
        return replace(self, state=state, lineage={**self.lineage, **{r.id: (r.id,) for r in new}})

    def ingested(self, evidence: Sequence[Evidence]) -> Self:
        for name in (record.id for record in evidence):
            if name in self.archived or (name in self.records and name not in self.lineage):
                raise InputError(f"evidence {name!r:.60} was revised or removed; use a new id")
        return self.joined(evidence)._activated(record.id for record in evidence)

    def revised(self, logical_id: str, text: str, source_id: str | None) -> Self:
        old, name = self.current(logical_id), f"{logical_id}@{self.state.revision + 1}"
        if name in self.records:
            raise InputError(f"the id of this revision, {name!r:.60}, is taken")
        new = Evidence(name, text, old.source_id if source_id is None else source_id)
        return replace(
            self._activated([logical_id]),
            state=self.state.revised(evidence=(*self.state.evidence, new)),
            lineage={**self.lineage, logical_id: (*self.lineage[logical_id], name)},
            archived=self.archived | {old.id},
        )

    def removed(self, logical_id: str) -> Self:
        return replace(
            self,
            state=self.state.revised(),
            archived=self.archived | {self.current(logical_id).id},
            active=tuple(name for name in self.active if name != logical_id),
        )

    def without(self, versions: Iterable[str]) -> Self:
        """With no trace of these versions: whole lineages, or versions from inside one."""
        gone = set(versions)
        lineage = {
            name: tuple(version for version in kept if version not in gone)
            for name, kept in self.lineage.items()
            if name not in gone
        }
        return replace(
            self,
            state=self.state.without_evidence(gone),
            lineage=lineage,
            active=tuple(name for name in self.active if name in lineage),
            archived=self.archived - gone,
        )

    def in_new_episode(self) -> Self:
        state = self.state.without_conclusions()
        return replace(self, state=state, active=(), episode=self.episode + 1)

    def under(self, provenance: str) -> Self:
        """Other weights make every conclusion stale."""
        if self.provenance == provenance:
            return self
        state = self.state if self.provenance is None else self.state.revised()
        return replace(self, state=state, provenance=provenance)

    def concluded(self, candidates: Sequence[Json], generated: bool, selected: str | None) -> Self:
        origin = "generated" if generated else "supplied"
        author = str(self.provenance)
        maker = author if generated else "caller-supplied"
        known = {hypothesis.id: hypothesis for hypothesis in self.state.hypotheses}
        merged = known | {
            c["id"]: Hypothesis(c["id"], c["text"], origin, model_provenance=maker)
            for c in candidates
        }
        revision = self.state.revision + 1 + (merged != known)
        assessments = [
            Assessment(check["evidence_id"], c["id"], check["distribution"], author, revision)
            for c in candidates
            for check in c["verifications"]
        ]
        state = replace(
            self.state,
            revision=revision,
            hypotheses=tuple(merged.values()),
            assessments=(*self.state.assessments, *assessments),
            selection=() if selected is None else (selected,),
            selection_revision=revision,
        )
        return replace(self, state=state)

    def limited_to(self, max_records: int) -> Self:
        return replace(self, state=replace(self.state, max_records=max_records))

    def pruned(self, is_kept_elsewhere: Callable[[str], bool]) -> Self:
        """As near to `max_records` as it gets without losing any evidence."""
        if self.state.excess <= 0:
            return self
        state = self.state.without_stale_conclusions()
        copies = [n for n in self._idle() if is_kept_elsewhere(n) and n not in self.archived]
        return replace(self, state=state).without(copies[: max(state.excess, 0)])

    def surplus(self, keep: Collection[str]) -> list[str]:
        """The versions to give up so that it fits: the superseded, the inactive, the oldest."""
        idle = self._idle()
        groups: list[Sequence[str]] = [[v] for own in self.lineage.values() for v in own[1:-1]]
        groups += [self.lineage[name] for name in (*idle, *self.active) if name not in keep]
        assessed = [assessment.evidence_id for assessment in self.state.assessments]
        chosen: dict[str, int] = {}
        for group in groups:
            if sum(chosen.values()) >= self.state.excess:
                break
            chosen |= {version: 1 + assessed.count(version) for version in group}
        return list(chosen)

    def _idle(self) -> list[str]:
        """Logical ids that are neither active nor part of the latest conclusion."""
        state = self.state
        busy = {a.evidence_id for a in state.assessments if not state.is_stale(a)}
        busy.update(self.lineage[name][-1] for name in self.active)
        return [name for name, versions in self.lineage.items() if versions[-1] not in busy]

    def _activated(self, logical_ids: Iterable[str]) -> Self:
        return replace(self, active=tuple(dict.fromkeys([*self.active, *logical_ids])))

    def snapshot(self) -> Json:
        return {
            "state": self.state.snapshot(),
            "evidence_lineage": {name: list(versions) for name, versions in self.lineage.items()},
            "active_evidence": {name: self.lineage[name][-1] for name in self.active},
            "inactive_evidence": sorted(self.archived),
            "episode": self.episode,
            "model_provenance": self.provenance,
        }

    @classmethod
    def restored(cls, stored: Json) -> Self:
        lineage = checks.fields(stored["evidence_lineage"], "evidence_lineage")
        active = checks.fields(stored["active_evidence"], "active_evidence")
        provenance = stored["model_provenance"]
        ledger = cls(
            CognitiveState.restored(stored["state"]),
            {name: _ids(versions, "evidence_lineage", 1) for name, versions in lineage.items()},
            tuple(active),
            frozenset(_ids(stored["inactive_evidence"], "inactive_evidence", 0)),
            checks.integer(stored["episode"], "episode", minimum=0),
            provenance if provenance is None else checks.identifier(provenance, "model_provenance"),
        )
        ledger._require_consistent(active)
        return ledger

    def _require_consistent(self, active: Json) -> None:
        listed = [version for versions in self.lineage.values() for version in versions]
        if sorted(listed) != sorted(self.records):
            raise InputError("evidence_lineage must name each evidence record once")
        if not self.archived.issubset(listed):
            raise InputError("inactive_evidence names an unknown record")
        for name, versions in self.lineage.items():
            if versions[0] != name or not self.archived.issuperset(versions[:-1]):
                raise InputError(f"evidence_lineage of {name!r:.60} is not its chain of revisions")
        for name, version in active.items():
            if self.lineage.get(name, ())[-1:] != (version,) or version in self.archived:
                raise InputError(f"active_evidence of {name!r:.60} is not its current version")


def _ids(value: object, field: str, minimum: int) -> tuple[str, ...]:
    return tuple(checks.identifier(name, field) for name in checks.items(value, field, minimum))
