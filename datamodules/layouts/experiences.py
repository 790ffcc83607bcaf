"""Experience files, ours or those of `tensorcode` 0.4, as a source of records."""

from collections.abc import Iterator
from typing import Any

from tensorcode import checks
from tensorcode.errors import InputError
from tensorcode.files import blaming

from ..reading import LeftOut, Row, Source


def is_experience(row: Row) -> bool:
    return row.fields.get("format") == "tensorcode.experience"


def feedback_of(source: Source, mode: str) -> Iterator[tuple[Any, Any, str, str]]:
    """The inputs, targets, source and file of each experience of one objective."""
    from tensorcode.training.experience import read_experience

    source.plan.layout, skipped = "experiences", 0
    for path in source.files:
        experience = read_experience(path)
        given = experience.inputs
        if not isinstance(given, dict) or given.keys() != {"mode", "inputs"}:
            given = {"mode": "rank", "inputs": given}
        if given["mode"] != mode:
            skipped += 1
            other = LeftOut(f"whose mode is not {mode!r}")
            source.rejects.add(str(path), other)
            continue
        with blaming(path):
            inputs, targets = checks.plain(given["inputs"]), checks.plain(experience.targets)
        yield inputs, targets, experience.source, str(path)
    if skipped == len(source.files):
        raise InputError(f"{source.label} holds no experience with the mode {mode!r}")
