"""Commands for the user to paste into a shell."""

import shlex
from collections.abc import Mapping
from pathlib import Path

from ..configuration.invocation import quoted


def command_line(name: str, settings: Mapping[str, str | Path | list[Path]]) -> str:
    return shlex.join(["tensorcode", name, *(f"{k}={_value(v)}" for k, v in settings.items())])


def _value(value: str | Path | list[Path]) -> str:
    """Paths are absolute: they then hold in any folder, and never look like a list or a quote."""
    if isinstance(value, list):
        return f"[{','.join(quoted(str(path.absolute())) for path in value)}]"
    return str(value.absolute()) if isinstance(value, Path) else value
