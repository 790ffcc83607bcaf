"""Commands for the user to paste into a shell."""

import shlex
from collections.abc import Mapping
from pathlib import Path


def command_line(name: str, settings: Mapping[str, str | Path]) -> str:
    """Paths are absolute: they then hold in any folder, and never look like a list or a quote."""
    values = {k: v.absolute() if isinstance(v, Path) else v for k, v in settings.items()}
    return shlex.join(["tensorcode", name, *(f"{key}={value}" for key, value in values.items())])
