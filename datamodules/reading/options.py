"""The `data.*` settings that say how files are read, for every tool."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError

_MOST_COLUMNS = 1_000


@dataclass(frozen=True)
class Options:
    header: tuple[str, ...] = ()
    encoding: str | None = None
    sheet: str | None = None
    ignore_columns: tuple[str, ...] = ()
    min_score: float | None = None
    skip_bad_rows: bool = False
    allow_target_in_prompt: bool = False
    #: An artifact's column mapping; see `checked_mapping`.
    followed: Json = field(default_factory=lambda: {"fields": {}, "ignored": []})

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Self:
        """From a `data` section, in which null is the default and other settings may stand."""
        readers: Json = {
            "header": _names,
            "encoding": _codec,
            "sheet": lambda value, _: str(value),
            "ignore_columns": _names,
            "min_score": checks.number,
            "skip_bad_rows": checks.boolean,
            "allow_target_in_prompt": checks.boolean,
        }
        given = {name: settings[name] for name in readers if settings.get(name) is not None}
        return cls(**{name: readers[name](value, f"data.{name}") for name, value in given.items()})


def _names(value: object, setting: str) -> tuple[str, ...]:
    listed = value.split(",") if isinstance(value, str) else checks.items(value, setting)
    return tuple("" if name is None else str(name).strip() for name in listed)


def _codec(value: object, setting: str) -> str:
    try:
        "a".encode(name := str(value))
    except (LookupError, ValueError):
        raise checks.refusal(setting, "a codec's name, such as cp1252", value) from None
    return name


def checked_mapping(value: object) -> Json:
    """`fields` has each field's column, or None if it was switched off. `ignored` lists columns."""
    name = "the artifact's column mapping"
    stored = {} if value is None else checks.fields(value, name)
    columns = checks.fields(stored.get("fields", {}), f"the fields of {name}")
    ignored = checks.items(stored.get("ignored", []), f"the ignored columns of {name}")
    if len(columns) + len(ignored) > _MOST_COLUMNS:
        raise InputError(f"{name} names over {_MOST_COLUMNS:,} columns")
    for column in (*columns, *(c for c in columns.values() if c is not None), *ignored):
        checks.identifier(column, f"a name in {name}")
    return {"fields": columns, "ignored": ignored}
