"""The texts that a target accepts as a reply."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from tensorcode import checks
from tensorcode.errors import InputError

from ..reading import FileReading, read_value
from ..reading.columns import is_among

#: The reply taught for a SQuAD question that its paragraph does not answer.
UNANSWERABLE = "unanswerable"


def accepted_texts(value: Any) -> list[str]:
    """From a text, a list of accepted texts, or SQuAD's answers in either of their forms."""
    if isinstance(value, Mapping) and "text" in value:
        value = value["text"]
    if not isinstance(value, list):
        return [as_text(value, "target")]
    texts = [as_text(v.get("text") if isinstance(v, Mapping) else v, "target") for v in value]
    return list(dict.fromkeys(texts)) or [UNANSWERABLE]


def as_text(value: Any, field: str) -> str:
    if isinstance(value, bool | int | float):
        return json.dumps(checks.plain(value, field))
    return checks.text(value, field)


def holds_lists(file: FileReading) -> bool:
    """Whether the target's cells list accepted texts. A reply may itself be JSON, and stays so."""
    column, cells = file.column("target") or "", file.cells("target")
    if not cells or not all(isinstance(cell, str) for cell in cells):
        return False
    found = False
    with suppress(InputError):
        values = [read_value(cell, column) for cell in cells]
        are_nested = all(isinstance(value, list | dict) for value in values)
        is_squad = any("answer_start" in cell for cell in cells)
        by_pandas = any(cell.startswith("['") for cell in cells) and not file.sample[0].typed
        is_named_so = is_among(
            column, ("answers", "target", "answer") if by_pandas else ["answers"]
        )
        found = are_nested and (is_squad or is_named_so)
    if found:
        file.plan.choose(f"Each cell of {column!r} lists accepted replies; the first is taught.")
    return found
