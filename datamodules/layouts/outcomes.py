"""The layouts that Planners learn from."""

from collections.abc import Iterator, Mapping
from typing import Any

from tensorcode import checks
from tensorcode.errors import InputError
from tensorcode.files import blaming
from tensorcode.tools.ranking_inputs import PLANS, checked_case, outcome_target

from ..reading import Columns, FileReading, Row, Source, decimal_mark, is_blank, read_number
from ..reading.formats import suffix
from ..reading.plan import Plan
from ..record import Record
from . import ranking
from .executions import execution_records, is_execution
from .experiences import is_experience
from .fields import OPTIONAL_COLUMNS, row_record, table_evidence
from .grouping import grouped
from .upworthy import is_upworthy, upworthy_records

TABLE_COLUMNS = {
    "goal": ("task", "objective", "question", "query", "prompt"),
    "plan": ("action", "option", "variant", "candidate", "treatment"),
    "outcome": ("target", "reward", "score", "result", "value"),
    **OPTIONAL_COLUMNS,
}
RECORD_COLUMNS = {
    **dict.fromkeys(("goal", "plans", "target", "conversation_context"), ()),
    **OPTIONAL_COLUMNS,
}
# How spreadsheets, R, pandas and databases write a missing number.
_MISSING = {"na", "n/a", "#n/a", "null", "none"}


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
        else:
            source.plan.leave_out("with no observed outcome", record.place)
    if empty and labelled:
        raise InputError(f"{source.label} holds no observed outcome")


def _records(source: Source, columns: Mapping[str, str], labelled: bool) -> Iterator[Record]:
    if suffix(source.files[0]).endswith(("json", "jsonl")) and is_execution(source.first()):
        yield from execution_records(source, columns)
        return
    either = Columns(TABLE_COLUMNS | {"plans": ()}, columns)
    first = source.first(either)
    if is_experience(first):
        yield from ranking.experience_records(source, PLANS, outcome_target)
    elif is_upworthy(first):
        yield from upworthy_records(source, labelled)
    elif source.has_field(either, "plans"):
        for file in source.planned(Columns(RECORD_COLUMNS, columns), labelled):
            file.is_ours = True
            yield from file.records(
                lambda row: _own(row, labelled), "goal", *("target",) * labelled
            )
    else:
        yield from _table_records(source, Columns(TABLE_COLUMNS, columns), labelled)


def _own(row: Row, labelled: bool) -> Record:
    checks.fields(row.fields, "the record", ["plans"])
    return ranking.own_record(row, PLANS, outcome_target, labelled)


def _outcome(cell: Any, mark: str | None) -> float | None:
    if is_blank(cell) or (isinstance(cell, str) and cell.strip().lower() in _MISSING):
        return None
    return checks.number(read_number(cell, "outcome", mark), "outcome", -1e30, 1e30)


def _observation(row: Row, mark: str | None, plan: Plan) -> tuple[Any, Any]:
    """What the rows of one record share, and what is this row's own."""
    fields = row.fields
    inputs = {"goal": checks.text(fields["goal"], "goal").strip()}
    if "\xa0" in inputs["goal"]:  # or one goal would form two records
        inputs["goal"] = inputs["goal"].replace("\xa0", " ")
        plan.choose("A no-break space in a goal is read as a space.")
    evidence = table_evidence(fields.get("evidence"))
    record = row_record(row, inputs | {"evidence": evidence}, None)
    text, outcome = checks.text(fields["plan"], "plan"), _outcome(fields.get("outcome"), mark)
    shared = record.inputs, record.source, record.group, record.weight
    return shared, (row.place, record.id, text, outcome)


def _observations(file: FileReading, mark: str | None) -> Iterator[tuple[Any, Any]]:
    file.require("goal", "plan", *("outcome",) * file.labelled)
    return file.records(lambda row: _observation(row, mark, file.plan), "goal", "plan")


def _table_records(source: Source, wanted: Columns, labelled: bool) -> Iterator[Record]:
    """Rows that share a goal are the plans of one record; a repeated plan is listed again."""
    observations = (
        observation
        for file in source.planned(wanted, labelled)
        for observation in _observations(file, decimal_mark(file.all_cells("outcome")))
    )
    records = grouped(observations, split_few=source.split == "train")
    if source.in_step:
        source.plan.note("Rows that share a goal are ranked together, and have one result.")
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
