"""The frozen records of a cognitive session."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from tensorcode import checks
from tensorcode.checks import Json


@dataclass(frozen=True)
class _Sourced:
    id: str
    text: str
    source_id: str

    def __post_init__(self) -> None:
        checks.identifier(self.id, "id")
        checks.text(self.text, "text")
        checks.identifier(self.source_id, "source_id")


@dataclass(frozen=True)
class Evidence(_Sourced):
    """What a source says. Several records may come from one source."""

    def as_source(self) -> Json:
        """As a tool reads it: under its own id, which no other record has."""
        return {"source_id": self.id, "text": self.text}


@dataclass(frozen=True)
class Goal(_Sourced):
    """Something to achieve."""


@dataclass(frozen=True)
class Observation(_Sourced):
    """What an action was seen to do."""


@dataclass(frozen=True)
class Hypothesis:
    id: str
    text: str
    origin: str = "generated"
    model_provenance: str = field(kw_only=True)

    def __post_init__(self) -> None:
        checks.identifier(self.id, "id")
        checks.text(self.text, "text")
        checks.choice(self.origin, "origin", ("generated", "supplied"))
        checks.identifier(self.model_provenance, "model_provenance")


class _Scores(Mapping[str, float]):
    """Read-only like a mapping proxy, which cannot be copied or pickled."""

    def __init__(self, given: object) -> None:
        self._scores = {
            checks.identifier(name, "a score's name"): checks.number(score, f"scores.{name}")
            for name, score in checks.fields(given, "scores").items()
        }

    def __getitem__(self, name: str) -> float:
        return self._scores[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._scores)

    def __len__(self) -> int:
        return len(self._scores)

    def __repr__(self) -> str:
        return repr(self._scores)


@dataclass(frozen=True)
class Assessment:
    evidence_id: str
    hypothesis_id: str
    scores: Mapping[str, float]
    model_provenance: str
    revision: int = 0

    def __post_init__(self) -> None:
        for name in ("evidence_id", "hypothesis_id", "model_provenance"):
            checks.identifier(getattr(self, name), name)
        checks.integer(self.revision, "revision", minimum=0)
        object.__setattr__(self, "scores", _Scores(self.scores))


@dataclass(frozen=True)
class Plan:
    id: str
    steps: tuple[str, ...]
    predicted_outcomes: tuple[str, ...]

    def __post_init__(self) -> None:
        checks.identifier(self.id, "id")
        for name in ("steps", "predicted_outcomes"):
            object.__setattr__(self, name, tuple(checks.texts(getattr(self, name), name, 0)))


@dataclass(frozen=True)
class RetrievalHit:
    evidence: Evidence
    score: float
    episode_id: str
    question: str = ""
    outcome: str = ""

    def __post_init__(self) -> None:
        if not isinstance(self.evidence, Evidence):
            raise checks.refusal("evidence", "an Evidence", self.evidence)
        checks.number(self.score, "score")
        checks.identifier(self.episode_id, "episode_id")
        for name in ("question", "outcome"):
            if not isinstance(getattr(self, name), str):
                raise checks.refusal(name, "a string", getattr(self, name))
