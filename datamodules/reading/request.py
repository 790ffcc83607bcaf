"""What a format's reader is told besides the file's path."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tensorcode.errors import InputError

from .columns import Columns
from .options import Options
from .plan import Plan, add_new

SPLIT_NAMES = {
    "train": ("train", "training"),
    "val": ("validation", "val", "valid", "dev"),
    "test": ("test", "testing", "eval", "evaluation"),
}
#: As `data.sheet`.
ALL_SHEETS = "all"


def split_named(name: object) -> str | None:
    word = str(name).strip().lower()
    return next((split for split, names in SPLIT_NAMES.items() if word in names), None)


@dataclass(frozen=True)
class Request:
    wanted: Columns  # helps to find the header
    options: Options = field(default_factory=Options)
    split: str = "train"
    plan: Plan = field(default_factory=lambda: Plan(""))
    #: The names behind the numbers in a column of labels.
    class_names: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def sheets(self, path: Path, with_data: Sequence[str], every: Sequence[str]) -> list[str]:
        """Which of a workbook's sheets, or of a JSON object's lists, are read."""
        asked, splits = self.options.sheet, {name: split_named(name) for name in with_data}
        if asked in every:
            chosen = [str(asked)]
        elif len(with_data) < 2 and (asked in (None, ALL_SHEETS) or len(every) < 2):
            chosen = list(with_data)
        elif all(splits.values()) and self.split in splits.values() and asked in (None, ALL_SHEETS):
            chosen = [name for name in with_data if splits[name] == self.split]
            self.plan.choose("The file holds several splits by name; only this one is read.")
        elif asked == ALL_SHEETS:
            chosen = list(with_data)
        else:
            found = (
                f"there is no {asked!r} among {every}" if asked else f"{with_data} all hold data"
            )
            raise InputError(
                f"{path}: {found}. Choose one with data.sheet=NAME, or read them all with "
                f"data.sheet={ALL_SHEETS}"
            )
        if len(every) > 1:
            add_new(self.plan.sheets, chosen)
            add_new(self.plan.ignored_sheets, (name for name in every if name not in chosen))
        return chosen
