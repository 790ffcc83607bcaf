"""What a session holds at one revision."""

from dataclasses import dataclass, replace
from typing import Any, Self

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.record_files import as_json, field_names, records_from
from tensorcode.tools.cognition.records import (
    Assessment,
    Evidence,
    Goal,
    Hypothesis,
    Observation,
    Plan,
)

_VERSION = 1
_KINDS: dict[str, Any] = {
    "evidence": Evidence,
    "hypotheses": Hypothesis,
    "assessments": Assessment,
    "goals": Goal,
    "plans": Plan,
    "observations": Observation,
}


@dataclass(frozen=True)
class CognitiveState:
    max_records: int
    revision: int = 0
    selection: tuple[str, ...] = ()
    selection_revision: int | None = None
    evidence: tuple[Evidence, ...] = ()
    hypotheses: tuple[Hypothesis, ...] = ()
    assessments: tuple[Assessment, ...] = ()
    goals: tuple[Goal, ...] = ()
    plans: tuple[Plan, ...] = ()
    observations: tuple[Observation, ...] = ()

    @property
    def selection_stale(self) -> bool:
        return self.selection_revision != self.revision

    def is_stale(self, assessment: Assessment) -> bool:
        return assessment.revision != self.revision

    @property
    def excess(self) -> int:
        """How many records it holds beyond `max_records`; negative while there is room."""
        return sum(len(getattr(self, name)) for name in _KINDS) - self.max_records

    def revised(self, **changes: Any) -> Self:
        return replace(self, revision=self.revision + 1, **changes)

    def without_conclusions(self) -> Self:
        return self.revised(hypotheses=(), assessments=(), selection=(), selection_revision=None)

    def without_stale_conclusions(self) -> Self:
        """Without as many of the oldest stale assessments and hypotheses as make it fit."""
        stale = sum(map(self.is_stale, self.assessments))
        state = replace(self, assessments=self.assessments[min(max(self.excess, 0), stale) :])
        used = {assessment.hypothesis_id for assessment in state.assessments}
        unused = [h.id for h in state.hypotheses if h.id not in used and h.id not in self.selection]
        dropped = set(unused[: max(state.excess, 0)])
        return replace(state, hypotheses=tuple(h for h in state.hypotheses if h.id not in dropped))

    def without_evidence(self, ids: set[str]) -> Self:
        return replace(
            self,
            evidence=tuple(record for record in self.evidence if record.id not in ids),
            assessments=tuple(a for a in self.assessments if a.evidence_id not in ids),
        )

    def snapshot(self) -> Json:
        return {"schema_version": _VERSION} | as_json(self)

    @classmethod
    def restored(cls, value: object) -> Self:
        stored = checks.fields(value, "state", ["schema_version", *field_names(cls)], optional=())
        checks.choice(stored["schema_version"], "state.schema_version", [_VERSION])
        revision = checks.integer(stored["revision"], "state.revision", minimum=0)
        if stored["selection_revision"] is not None:
            checks.integer(stored["selection_revision"], "state.selection_revision", 0, revision)
        selection = checks.items(stored["selection"], "state.selection")
        state = cls(
            checks.integer(stored["max_records"], "state.max_records"),
            revision,
            tuple(checks.identifier(name, "state.selection") for name in selection),
            stored["selection_revision"],
            **{
                key: records_from(kind, stored[key], f"state.{key}") for key, kind in _KINDS.items()
            },
        )
        state._require_consistent()
        return state

    def _require_consistent(self) -> None:
        if self.excess > 0:
            raise InputError("state holds more than max_records records")
        ids = {}
        for name in _KINDS.keys() - {"assessments"}:
            ids[name] = {record.id for record in getattr(self, name)}
            if len(ids[name]) < len(getattr(self, name)):
                raise InputError(f"state.{name} repeats an id")
        if not ids["hypotheses"].issuperset(self.selection):
            raise InputError("state.selection names an unknown hypothesis")
        for index, entry in enumerate(self.assessments):
            known = (
                entry.evidence_id in ids["evidence"] and entry.hypothesis_id in ids["hypotheses"]
            )
            if not known or entry.revision > self.revision:
                raise InputError(f"state.assessments[{index}] names an unknown record or revision")
