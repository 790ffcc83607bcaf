"""A row as a file's reader gives it, and the ways in which one fails to become a record."""

from typing import Any, NamedTuple

from tensorcode.errors import InputError

# The column of a list of texts that has no header.
TEXT = "text"


class LeftOut(InputError):
    """The row has nothing to learn from. The message is a reason for `Plan.leave_out`."""


class Gap(LeftOut):
    """An empty row or a repeated header. It counts only where rows must stay in step."""


class Unclear(InputError):
    """No fault of the row in hand: only the user can say how the file is meant."""


class Row(NamedTuple):
    fields: dict[str, Any]
    place: str
    typed: bool
    """False where every cell is text as written: CSV, TSV and spreadsheets."""
    names: tuple[str, ...] = ()
    """All of the file's columns, where `fields` lacks those that are null."""
    fault: InputError | None = None
