"""Cells that a spreadsheet shows as text, and never runs as a formula."""

import re

_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]+)?")


def guarded(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def unguarded(text: str) -> str:
    """For a table of ours that comes back filled in."""
    return text[1:] if text.startswith("'") and guarded(text[1:]) == text else text
