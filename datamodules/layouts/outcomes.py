"""The layouts that Planners learn from."""

from collections.abc import Iterator, Mapping
from typing import Any

from tensorcode import checks
from tensorcode.errors import InputError
from tensorcode.files import blaming
from tensorcode.tools.ranking_inputs import PLANS, checked_case, outcome_target

from ..reading import Columns, Row, Source, decimal_mark, is_blank, read_number
from ..record import Record
from . import ranking
from .executions import execution_records, is_execution
from .experiences import is_experience
from .fields import OPTIONAL_COLUMNS, require_mapped, row_record, table_evidence
from .grouping import grouped
from .upworthy import is_upworthy, upworthy_records

TABLE_COLUMNS = {
    "goal": ("task", "objective", "question", "query", "prompt"),
    "plan": ("action", "option", "variant", "candidate", "treatment"),
    "outcome": ("target", "reward", "score", "result", "value"),
    **OPTIONAL_COLUMNS,
}
RECORD_COLUMNS = {"goal": (), "plans": (), "target": (), **OPTIONAL_COLUMNS}
# How spreadsheets, R, pandas and databases write a missing number.
_MISSING = {"na", "n/a", "#n/a", "null", "none"}


def outcome_columns(source: Source, mapping: Mapping[str, str]) -> Columns:
    """The columns of planner records if the source holds those, and otherwise of a table."""
    either = Columns(TABLE_COLUMNS | {"plans": ()}, mapping)
    first = source.first(either)
    with blaming(first.place):
        found = either.matched(first.fields)
    return Columns(RECORD_COLUMNS if "plans" in found else TABLE_COLUMNS, mapping)


def outcome_records(
    source: Source, columns: Mapping[str, str], *, labelled: bool = True
) -> Iterator[Record]:
    """Checked records. If `labelled`, those with no observed outcome are left out."""
    empty = True
    for record in _records(source, columns, labelled):
        if isinstance(record.target, list) and all(value is None for value in record.target):
            record.target = None
        if record.target is not None or not labelled:
            empty = False
            yield record
    if empty:
        raise InputError(f"{source.label} holds no observed outcome")


def _records(source: Source, columns: Mapping[str, str], labelled: bool) -> Iterator[Record]:
    if is_execution(source.first(Columns({}, {}))):
        yield from execution_records(source, columns)
        return
    wanted = outcome_columns(source, columns)
    first = source.first(wanted)
    if is_experience(first):
        yield from ranking.experience_records(source, PLANS, outcome_target)
    elif is_upworthy(first):
        yield from upworthy_records(source, labelled)
    elif "plans" in wanted.matched(first.fields):
        for row in source.rows(wanted):
            with blaming(row.place):
                checks.fields(row.fields, "the record", ["plans"])
                record = ranking.own_record(row, PLANS, outcome_target, labelled)
            yield record
    else:
        require_mapped(source, wanted, labelled)
        if labelled and "outcome" not in wanted.matched(first.fields) and not first.typed:
            raise InputError(f"{first.place}: {wanted.missing('outcome', first.fields)}")
        yield from _table_records(source, wanted)


def _outcome(cell: Any, mark: str | None) -> float | None:
    if is_blank(cell) or (isinstance(cell, str) and cell.strip().lower() in _MISSING):
        return None
    return checks.number(read_number(cell, "outcome", mark), "outcome", -1e30, 1e30)


def _observation(row: Row, mark: str | None) -> tuple[Any, Any]:
    """What the rows of one record share, and what is this row's own."""
    fields = row.fields
    inputs = {"goal": checks.text(fields["goal"], "goal").strip()}
    evidence = table_evidence(fields.get("evidence"))
    record = row_record(row, inputs | {"evidence": evidence}, None)
    plan, outcome = checks.text(fields["plan"], "plan"), _outcome(fields.get("outcome"), mark)
    shared = record.inputs, record.source, record.group, record.weight
    return shared, (row.place, record.id, plan, outcome)


def _observations(source: Source, wanted: Columns) -> Iterator[tuple[Any, Any]]:
    mark = decimal_mark(row.fields.get("outcome") for row in source.rows(wanted))
    for row in source.rows(wanted):
        wanted.require(row, "goal", "plan")
        with blaming(row.place):
            observation = _observation(row, mark)
        yield observation


def _table_records(source: Source, wanted: Columns) -> Iterator[Record]:
    """Rows that share a goal are the plans of one record; a repeated plan is listed again."""
    records = grouped(_observations(source, wanted), split_few=source.split == "train")
    for (inputs, giver, group, weight), rows in records:
        places, ids, plans, outcomes = zip(*rows, strict=True)
        # An `id` column names either each row's plan or the record that they form.
        distinct = set(ids)
        names_plans = len(distinct) == len(ids) and None not in distinct
        inputs["plans"] = [
            {"id": name if names_plans else f"plan-{number}", "text": plan}
            for number, (name, plan) in enumerate(zip(ids, plans, strict=True), 1)
        ]
        with blaming(places[0]):
            checked_case(inputs, PLANS)
        name = ids[0] if len(distinct) == 1 else None
        yield Record(inputs, list(outcomes), places[0], giver, group, weight, name)
