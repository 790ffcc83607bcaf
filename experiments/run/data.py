"""The DataModule of a command, and telling the user how it read their files."""

import sys
from collections.abc import Collection

from tensorcode.checks import Json
from tensorcode.lightning.contract import ToolData

from ..configuration.settings import Settings
from ..configuration.targets import build


def data_for(settings: Settings, extras: Json) -> ToolData:
    """It reads the columns that an artifact with these extras was trained on for this job."""
    data: ToolData = build(settings.data, "data")
    if extras.get("job") == settings.job:
        data.follow(extras)
    return data


def tell_reading(data: ToolData, told: Collection[str] = ()) -> list[str]:
    """Print the lines of the plan that are new, and return them all."""
    lines = data.reading_summary()
    sys.stderr.writelines(f"{line}\n" for line in lines if line not in told)
    return lines
