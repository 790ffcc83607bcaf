"""Dataclass records to and from JSON data."""

from dataclasses import fields, is_dataclass
from typing import Any, TypeVar

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.files import blaming

Record = TypeVar("Record")


def as_json(record: Any) -> Json:
    return {name: _data(getattr(record, name)) for name in field_names(record)}


def _data(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_data(item) for item in value]
    return as_json(value) if is_dataclass(value) else checks.plain(value)


def field_names(kind: Any) -> list[str]:
    """Of those that are stored."""
    return [field.name for field in fields(kind) if field.metadata.get("stored", True)]


def record_from(kind: type[Record], stored: object, place: str) -> Record:
    """A record from exactly its fields."""
    given = checks.fields(stored, place, field_names(kind), optional=())
    with blaming(place):
        return kind(**given)


def records_from(kind: type[Record], stored: object, place: str) -> tuple[Record, ...]:
    entries = enumerate(checks.items(stored, place))
    return tuple(record_from(kind, entry, f"{place}[{index}]") for index, entry in entries)
