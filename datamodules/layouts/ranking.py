"""Rankers' own records, in files and as experiences."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.files import blaming
from tensorcode.tools.ranking_inputs import RECORD_KEYS, RankingKeys, checked_case

from ..reading import Row, Source, is_blank, read_value
from ..record import Record
from .experiences import feedback_of
from .fields import row_record, table_evidence, target_cell

TargetCheck = Callable[[Any, Sequence[str]], object]


def _checked_target(
    inputs: Json, target: Any, keys: RankingKeys, check: TargetCheck, labelled: bool
) -> None:
    ids = checked_case(inputs, keys, needs_candidates=labelled).candidate_ids
    if target is None and labelled:
        raise InputError("the record has no target")
    if target is not None:
        check(target, ids)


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


def experience_records(source: Source, keys: RankingKeys, check: TargetCheck) -> Iterator[Record]:
    """The ranking feedback in experience files, ours or those of `tensorcode` 0.4."""
    for inputs, target, giver, place in feedback_of(source, "rank"):
        with blaming(place):
            _checked_target(inputs, target, keys, check, labelled=True)
        yield Record(inputs, target, place, giver)
