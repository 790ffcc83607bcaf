"""The records of running a plan: its steps, what each was seen to do, and the saved result."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.files import PathLike, blaming, read_json, write_json
from tensorcode.record_files import as_json, field_names, records_from

_VERSION = 1
STATES_SUFFIX = ".states"
STOP_REASONS = ("completed", "abstained", "policy_error", "budget_exhausted")


def states_path(result: PathLike) -> Path:
    return Path(f"{os.fspath(result)}{STATES_SUFFIX}")


def strict_json(value: Any, name: str) -> Any:
    """A copy of data that a file would give back unchanged."""
    copy = checks.plain(value, name)
    if not _same_types(value, copy):
        raise checks.refusal(name, "JSON data, with lists and not tuples or arrays", value)
    return copy


def _same_types(value: Any, copy: Any) -> bool:
    if not isinstance(value, type(copy)):
        return False
    if isinstance(copy, dict):
        return all(map(_same_types, value.values(), copy.values()))
    return not isinstance(copy, list) or all(map(_same_types, value, copy))


@dataclass(frozen=True)
class PlanStep:
    action: str
    arguments: Json = field(default_factory=dict)
    expected_observation: Any = None


@dataclass(frozen=True)
class ExecutablePlan:
    candidate_id: str
    steps: Sequence[PlanStep]


@dataclass(frozen=True)
class OutcomeExperience:
    candidate_id: str
    action: str
    source_id: str
    observation: Any
    status: str
    arguments: Json = field(default_factory=dict)
    expected_observation: Any = None

    def __post_init__(self) -> None:
        for name in ("candidate_id", "action", "source_id"):
            checks.identifier(getattr(self, name), name)
        checks.choice(self.status, "status", ("observed", "error"))
        checks.fields(self.arguments, "arguments")
        for name in ("observation", "arguments", "expected_observation"):
            object.__setattr__(self, name, strict_json(getattr(self, name), name))

    def to_target(self, outcome: float) -> Json:
        """Feedback for `Planner.loss`. How good the observation was is the caller's to say."""
        return {"candidate_id": self.candidate_id, "outcome": checks.number(outcome, "outcome")}

    def as_evidence(self) -> Json:
        seen = {"action": self.action, "observation": self.observation, "status": self.status}
        return {"source_id": self.source_id, "text": json.dumps(seen, sort_keys=True)}


@dataclass(frozen=True)
class ReplanRequest:
    state: Any
    previous_plan: ExecutablePlan
    experiences: tuple[OutcomeExperience, ...]
    step: int

    @property
    def evidence(self) -> list[Json]:
        return [experience.as_evidence() for experience in self.experiences]


@dataclass(frozen=True)
class PlanExecutionResult:
    state: Any
    experiences: tuple[OutcomeExperience, ...]
    stop_reason: str
    policy_errors: tuple[str, ...] = ()
    #: The state before each step, where known. A result's file has no room for more fields, so
    #: these are saved beside it.
    states_before: tuple[Any, ...] = field(
        default=(), kw_only=True, compare=False, repr=False, metadata={"stored": False}
    )

    def save(self, path: PathLike) -> None:
        strict_json(self.state, "state")
        stored = {"version": _VERSION} | as_json(self)
        self.restored(stored)
        write_json(path, stored)
        if self.states_before:
            steps = [experience.source_id for experience in self.experiences]
            states = dict(zip(steps, self.states_before, strict=True))
            write_json(states_path(path), {"version": _VERSION, "states": states})

    @classmethod
    def load(cls, path: PathLike) -> Self:
        stored = read_json(path)
        with blaming(path):
            result = cls.restored(stored)
        return result.with_states_of(path)

    def with_states_of(self, path: PathLike) -> Self:
        """With the states that lie beside this file, unless they are of another result."""
        if not (file := states_path(path)).is_file():
            return self
        stored = read_json(file)
        with blaming(file):
            stored = checks.fields(stored, "the file", ("version", "states"), optional=())
            checks.choice(stored["version"], "version", [_VERSION])
            states = checks.fields(stored["states"], "states")
        is_own = list(states) == [experience.source_id for experience in self.experiences]
        return replace(self, states_before=tuple(states.values())) if is_own else self

    @classmethod
    def restored(cls, value: object) -> Self:
        stored = checks.fields(value, "the result", ["version", *field_names(cls)], optional=())
        checks.choice(stored["version"], "version", [_VERSION])
        reason = checks.choice(stored["stop_reason"], "stop_reason", STOP_REASONS)
        errors = checks.texts(stored["policy_errors"], "policy_errors", minimum=0)
        if bool(errors) != (reason == "policy_error"):
            raise InputError("policy_errors go with the stop_reason 'policy_error', and no other")
        experiences = records_from(OutcomeExperience, stored["experiences"], "experiences")
        if len({experience.source_id for experience in experiences}) < len(experiences):
            raise InputError("experiences repeat a source_id")
        return cls(stored["state"], experiences, reason, tuple(errors))
