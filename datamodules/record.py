"""A checked record: what every file layout is turned into."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tensorcode import checks
from tensorcode.checks import Json


@dataclass(slots=True)
class Record:
    inputs: Json
    target: Any  # JSON data; None where there is no feedback
    place: str  # file and line, for messages
    source: str | None = None  # who gave the feedback
    group: str | None = None  # records of one group stay in one split
    weight: float = 1.0
    id: str | None = None

    def filled(self) -> str:
        """The names of the inputs that are not empty."""
        return " ".join([name for name, value in self.inputs.items() if value])


def record_from(fields: Mapping[str, Any], inputs: Json, target: Any, place: str) -> Record:
    """A record with the row's checked `source`, `group`, `weight` and `id`."""
    weight = fields.get("weight")
    return Record(
        inputs,
        target,
        place,
        _name(fields.get("source"), "source"),
        _name(fields.get("group"), "group"),
        1.0 if weight is None else checks.number(weight, "weight", minimum=0, maximum=1e12),
        _name(fields.get("id"), "id"),
    )


def _name(value: object, field: str) -> str | None:
    if value is None or value == "" or value != value:  # pandas writes NaN
        return None
    if type(value) is float and value.is_integer():  # as pandas writes it beside a NaN
        value = int(value)
    return str(value) if type(value) is int else checks.identifier(value, field)
