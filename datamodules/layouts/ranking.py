"""What the feedback and outcome layouts share: rankers' own records and experience files."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.files import blaming
from tensorcode.tools.ranking_inputs import RankingKeys, checked_case, checked_evidence

from ..reading import Columns, Row, Source, is_blank, read_number, read_value
from ..record import RECORD_KEYS, Record, record_from
from .experiences import feedback_of

TargetCheck = Callable[[Any, Sequence[str]], object]

#: The optional columns of every ranker's tables, with their other names.
OPTIONAL_COLUMNS = {
    "evidence": ("context", "passage"),
    "source": (),
    "group": ("group_id",),
    "weight": ("sample_weight",),
    "id": (),
}
#: The fields that a file for prediction need not have, whatever `data.columns` says.
_FEEDBACK = ("target", "outcome", "source", "group", "weight")


def require_mapped(source: Source, wanted: Columns, labelled: bool) -> None:
    """Refuse a `data.columns` entry that names a column of no row."""
    absent = None
    for row in source.rows(wanted):
        here = set(wanted.absent(row.names or row.fields))
        absent = (here if absent is None else absent & here) - set(() if labelled else _FEEDBACK)
        if not absent or not row.typed:  # Only JSON rows differ in their columns.
            break
    wanted.require(row, *sorted(absent or ()))


def table_evidence(cell: Any) -> list[Json]:
    """Evidence from a text, a list of texts or a list of {source_id, text}."""
    if is_blank(cell):
        return []
    value = read_value(cell, "evidence")
    if not isinstance(value, list) or not all(isinstance(item, str | dict) for item in value):
        value = [checks.text(cell, "evidence")]
    return checked_evidence(
        [
            {"source_id": f"evidence-{number}", "text": item} if isinstance(item, str) else item
            for number, item in enumerate(value, 1)
        ]
    )


def row_record(row: Row, inputs: Json, target: Any) -> Record:
    fields = row.fields
    if not row.typed and "weight" in fields:
        weight = None if is_blank(fields["weight"]) else read_number(fields["weight"], "weight")
        fields = fields | {"weight": weight}
    return record_from(fields, inputs, target, row.place)


def _checked_target(
    inputs: Json, target: Any, keys: RankingKeys, check: TargetCheck, labelled: bool
) -> None:
    ids = checked_case(inputs, keys, needs_candidates=labelled).candidate_ids
    if target is None and labelled:
        raise InputError("the record has no target")
    if target is not None:
        check(target, ids)


def target_cell(cell: Any, candidates: Any) -> Any:
    """Text in a table's target column: an id if a candidate has it, or else an index or JSON."""
    if not isinstance(cell, str) or not isinstance(candidates, list):
        return cell
    if any(isinstance(entry, dict) and entry.get("id") == cell for entry in candidates):
        return cell
    is_index = cell.strip().isdecimal() and len(cell) < 10
    return int(cell) if is_index else read_value(cell, "target")


def own_record(row: Row, keys: RankingKeys, check: TargetCheck, labelled: bool) -> Record:
    """A tool's own input with its target. In a table, cells hold the lists as JSON."""
    inputs = {key: value for key, value in row.fields.items() if key not in RECORD_KEYS}
    target = row.fields.get("target")
    in_cells = isinstance(inputs.get(keys.candidates), str)
    if in_cells:
        inputs = {
            key: value if key == keys.task else read_value(value, key)
            for key, value in inputs.items()
            if key == keys.task or not is_blank(value)
        }
        if "evidence" in inputs:
            inputs["evidence"] = table_evidence(row.fields["evidence"])
        target = None if is_blank(target) else target_cell(target, inputs.get(keys.candidates))
    _checked_target(inputs, target, keys, check, labelled)
    return row_record(row, inputs, target)


def is_experience(row: Row) -> bool:
    return row.fields.get("format") == "tensorcode.experience"


def experience_records(source: Source, keys: RankingKeys, check: TargetCheck) -> Iterator[Record]:
    """The ranking feedback in experience files, ours or those of `tensorcode` 0.4."""
    for inputs, target, giver, place in feedback_of(source, "rank"):
        with blaming(place):
            _checked_target(inputs, target, keys, check, labelled=True)
        yield Record(inputs, target, place, giver)
