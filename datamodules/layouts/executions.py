"""Saved `PlanExecutionResult`s as records: each step is a plan whose outcome was observed."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.files import blaming, fingerprint
from tensorcode.tools.plans import PlanExecutionResult
from tensorcode.tools.ranking_inputs import PLANS, checked_case, outcome_target

from ..reading import Columns, Row, Source, Unclear
from ..reading.plan import Plan
from ..record import Record
from .fields import table_evidence

#: As `data.columns.outcome`: 1 for the step that completed the work and 0 for every other.
COMPLETED = "completed"
_NAMES = {"goal": "goal", "evidence": "evidence", "plans": "plans", "outcome": "outcome"}


def is_execution(row: Row) -> bool:
    return {"experiences", "stop_reason"} <= row.fields.keys()


def execution_records(source: Source, columns: Mapping[str, str]) -> Iterator[Record]:
    """`columns` renames the state's goal, evidence and plans, and the observation's outcome."""
    given, observed = checks.fields(columns, "data.columns", optional=_NAMES), False
    source.plan.layout = "saved executions"
    for path in source.files:
        rows = source.sound(source.raw_rows(Columns({}), path))
        for records in source.each(rows, partial(_steps, path=path, given=given, plan=source.plan)):
            observed |= any(record.target for record in records)
            yield from records
    source.rejects.report()
    if not observed:
        raise InputError(
            f"no step in {source.label} reports an outcome. Let the actions give a number as "
            f"their receipt, or under {(_NAMES | given)['outcome']!r} in it; name another key with "
            f"data.columns.outcome=KEY; or set data.columns.outcome={COMPLETED}."
        )


def _steps(row: Row, path: Path, given: Json, plan: Plan) -> list[Record]:
    result, names = PlanExecutionResult.restored(row.fields).with_states_of(path), _NAMES | given
    run = fingerprint([step.source_id for step in result.experiences])[:16]
    states = result.states_before or [result.state] * len(result.experiences)
    steps, records = [step.source_id for step in result.experiences], []
    for index, (step, state) in enumerate(zip(result.experiences, states, strict=True)):
        state = checks.fields(state, "state", [names["goal"]])
        evidence = table_evidence(state.get(names["evidence"]))
        if any(one["source_id"] in steps for one in evidence):
            plan.choose("A step's observation is evidence only for the steps after it.")
            evidence = [one for one in evidence if one["source_id"] not in steps]
        if evidence and not result.states_before and "evidence" not in given:
            raise Unclear(
                "only the final state was saved, and its evidence may hold hindsight. If no action "
                "changes it, set data.columns.evidence=evidence; to leave it out, "
                "data.columns.evidence=null"
            )
        # As the replanner saw them at this step.
        evidence += [earlier.as_evidence() for earlier in result.experiences[:index]]
        plans = state.get(names["plans"], [{"id": step.candidate_id, "text": step.candidate_id}])
        inputs = {"goal": state[names["goal"]], "evidence": evidence, "plans": plans}
        completed = result.stop_reason == "completed" and step is result.experiences[-1]
        with blaming(f"experiences[{index}]"):
            ids = checked_case(inputs, PLANS).candidate_ids
            outcome = _outcome(step.observation, names["outcome"], completed)
            target = None if outcome is None else step.to_target(outcome)
            if target:
                outcome_target(target, ids)
        place = f"{row.place}, experiences[{index}]"
        records.append(Record(inputs, target, place, "execution", run))
    return records


def _outcome(observation: Any, name: str, completed: bool) -> Any:
    if name == COMPLETED:
        return float(completed)
    if isinstance(observation, dict):
        return observation.get(name)
    return observation if type(observation) in (int, float) else None
