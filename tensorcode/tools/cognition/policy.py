"""The settings that decide whether evidence is good enough for a text."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.limits import MAX_SOURCES
from tensorcode.record_files import as_json, field_names

Settings = TypeVar("Settings")
#: Above it, a verifier finds a label likelier than not.
MAJORITY = 0.5


@dataclass(frozen=True)
class Policy:
    min_support: float = 0.7
    max_contradiction: float = 0.2
    max_unknown: float = 0.3

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            checks.number(value, f"policy.{name}", 0, 1)

    def accepts(self, verified: Json, *, quoted: bool = False) -> bool:
        """For the `verifications` and any `joint_verification` of one text.

        A text that is `quoted` from its source needs no other support.
        """
        if not verified["verifications"]:
            return False
        deciding = _deciding_check(verified)["distribution"]
        supports = deciding["support"] >= self.min_support
        return bool(
            not any(check["input_truncated"] for check in _all_checks(verified))
            and (quoted or (supports and deciding["unknown"] <= self.max_unknown))
            and _contradiction(verified) <= self.max_contradiction
        )

    def description(self) -> Json:
        return as_json(self) | {
            "origin": "authored_policy",
            "aggregation": "Support by the joint check or the best source; any source can veto.",
            "semantics": "Thresholds on a model's scores. Passing them does not make a text true.",
        }


@dataclass(frozen=True)
class Screening:
    """How a tool of ours weighs evidence. Artifacts without it use every source whole."""

    min_relevance: float = 0.25  # below it, a memory or a sentence is unrelated
    veto_relevance: float = 0.4  # what a sentence needs for its contradiction to count
    max_sources: int = 8  # the most relevant ones take part in a session's question
    min_likelihood: float = 0.0  # of a generated hypothesis, under its generator
    trust_ranker: bool = False  # choose among generated hypotheses by score, not likelihood
    read_apart: bool = False  # a session puts its question to each source by itself
    trust_quotes: bool = True  # an answer in the source's own words needs no other support
    max_passages: int = 3  # of the documents, for one question
    rerank: bool = False  # the ranker chooses those passages among the nearest

    def __post_init__(self) -> None:
        for name in ("min_relevance", "veto_relevance"):
            checks.number(getattr(self, name), f"screening.{name}", -1, 1)
        for name in ("max_sources", "max_passages"):
            checks.integer(getattr(self, name), f"screening.{name}", maximum=MAX_SOURCES)
        checks.number(self.min_likelihood, "screening.min_likelihood", 0, 1)
        for name in ("trust_ranker", "read_apart", "trust_quotes", "rerank"):
            checks.boolean(getattr(self, name), f"screening.{name}")


@dataclass(frozen=True)
class MemorySettings:
    capacity: int = 256
    top_k: int = 5

    def __post_init__(self) -> None:
        checks.integer(self.capacity, "memory.capacity")
        checks.integer(self.top_k, "memory.top_k", 0, MAX_SOURCES)


def settings_from(kind: type[Settings], given: Any, name: str) -> Settings:
    return kind(**checks.fields(checks.plain(given, name), name, optional=field_names(kind)))


def _deciding_check(verified: Mapping[str, Any]) -> Json:
    joint: Json | None = verified.get("joint_verification")
    return joint or max(verified["verifications"], key=lambda c: c["distribution"]["support"])


def _contradiction(verified: Mapping[str, Any]) -> float:
    """The strongest objection that counts."""
    return float(
        max(
            check.get("counted_contradiction", check["distribution"]["contradiction"])
            for check in _all_checks(verified)
        )
    )


def _all_checks(verified: Mapping[str, Any]) -> list[Json]:
    joint = verified.get("joint_verification")
    return [*verified["verifications"], *([joint] if joint else [])]
