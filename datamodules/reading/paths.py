"""Dotted paths into nested values, such as `annotations.0.choices`."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from .cells import read_value
from .columns import name_key


def steps_of(path: str) -> list[str]:
    return re.findall(r"[^.\[\]]+", path)


def dig(value: Any, steps: Sequence[str]) -> Any:
    """None where the path leads nowhere. A name that meets a list is looked up in each item."""
    for done, step in enumerate(steps):
        value = read_value(value, step)
        if isinstance(value, dict):
            alike = (item for key, item in value.items() if name_key(key) == name_key(step))
            value = value[step] if step in value else next(alike, None)
        elif not isinstance(value, list):
            return None
        elif re.fullmatch(r"-?[0-9]{1,9}", step):
            value = value[int(step)] if -len(value) <= int(step) < len(value) else None
        else:
            found = [one for item in value if (one := dig(item, steps[done:])) is not None]
            return found[0] if len(found) == 1 else found or None
    return value


def leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Every value that holds no object, under its path without indices."""
    if type(value) is dict:
        for key, item in value.items():
            yield from leaves(f"{name}.{key}", item)
    elif type(value) is list and value and type(value[0]) is dict:
        for item in value:
            yield from leaves(name, item)
    else:
        yield name, value
