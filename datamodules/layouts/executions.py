"""Saved `PlanExecutionResult`s as records: each step is a plan whose outcome was observed."""

from collections.abc import Iterator, Mapping
from typing import Any

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.files import blaming, fingerprint
from tensorcode.tools.plans import PlanExecutionResult
from tensorcode.tools.ranking_inputs import PLANS, checked_case, outcome_target

from ..reading import Row, Source
from ..record import Record
from .fields import table_evidence

#: As `data.columns.outcome`: 1 for the step that completed the work and 0 for every other.
COMPLETED = "completed"
_NAMES = {"goal": "goal", "evidence": "evidence", "plans": "plans", "outcome": "outcome"}


def is_execution(row: Row) -> bool:
    return {"experiences", "stop_reason"} <= row.fields.keys()


def execution_records(source: Source, columns: Mapping[str, str]) -> Iterator[Record]:
    """`columns` renames the state's goal, evidence and plans, and the observation's outcome."""
    names, observed = _NAMES | checks.fields(columns, "data.columns", optional=_NAMES), False
    for row in source.rows():
        with blaming(row.place):
            records = list(_steps(PlanExecutionResult.restored(row.fields), names, row.place))
        observed |= any(record.target for record in records)
        yield from records
    if not observed:
        raise InputError(
            f"no step in {source.label} reports an outcome. Let the actions give a number as "
            f"their receipt, or under {names['outcome']!r} in it; name another key with "
            f"data.columns.outcome=KEY; or set data.columns.outcome={COMPLETED}."
        )


def _steps(result: PlanExecutionResult, names: Json, place: str) -> Iterator[Record]:
    state = checks.fields(result.state, "state", [names["goal"]])
    evidence = table_evidence(state.get(names["evidence"]))
    run = fingerprint([step.source_id for step in result.experiences])[:16]
    for index, step in enumerate(result.experiences):
        plans = state.get(names["plans"], [{"id": step.candidate_id, "text": step.candidate_id}])
        inputs = {"goal": state[names["goal"]], "evidence": evidence, "plans": plans}
        completed = result.stop_reason == "completed" and step is result.experiences[-1]
        with blaming(f"experiences[{index}]"):
            ids = checked_case(inputs, PLANS).candidate_ids
            outcome = _outcome(step.observation, names["outcome"], completed)
            target = None if outcome is None else step.to_target(outcome)
            if target:
                outcome_target(target, ids)
        yield Record(inputs, target, f"{place}, experiences[{index}]", "execution", run)
        evidence = [*evidence, step.as_evidence()]  # as the replanner saw it at the next step


def _outcome(observation: Any, name: str, completed: bool) -> Any:
    if name == COMPLETED:
        return float(completed)
    if isinstance(observation, dict):
        return observation.get(name)
    return observation if type(observation) in (int, float) else None
