"""The fields that many layouts share: evidence, a target among candidates, source and weight."""

from typing import Any

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.tools.ranking_inputs import checked_evidence

from ..reading import Row, is_blank, read_number, read_value
from ..reading.columns import BOOKKEEPING
from ..record import Record, record_from

#: The optional columns of most tables, with their other names.
OPTIONAL_COLUMNS = {
    "evidence": ("context", "passage"),
    "source": (),
    "group": ("group_id",),
    "weight": ("sample_weight",),
    "id": (),
}
_ABOUT_THE_RECORD = frozenset(BOOKKEEPING)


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
    if _ABOUT_THE_RECORD.isdisjoint(fields):
        return Record(inputs, target, row.place)
    if "weight" in fields:
        weight = None if is_blank(fields["weight"]) else read_number(fields["weight"], "weight")
        fields = fields | {"weight": weight}
    return record_from(fields, inputs, target, row.place)


def target_cell(cell: Any, candidates: Any) -> Any:
    """Text in a table's target column: an id if a candidate has it, or else an index or JSON."""
    if not isinstance(cell, str) or not isinstance(candidates, list):
        return cell
    if any(isinstance(entry, dict) and entry.get("id") == cell for entry in candidates):
        return cell
    is_index = cell.strip().isdecimal() and len(cell) < 10
    return int(cell) if is_index else read_value(cell, "target")
