"""What was read of a source and what was not: for the terminal, the record and the artifact."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from tensorcode.checks import Json

_LISTED = 10
_RECORDED_COLUMNS = 100
_EFFECTS = {"weight": " (scales the loss)", "group": " (each stays in one split)"}
NO_LABEL = "marked as unlabelled"
USE_PREDICT = "Give data with labels, or run `tensorcode predict` on this"


def blank_reason(column: str | None) -> str:
    return f"with a blank {column!r}"


@dataclass
class Plan:
    """JSON data. Its sentences may name columns, and never a file or a cell, as it is published."""

    label: str
    records: int = 0
    files: list[str] = field(default_factory=list)
    ignored_files: list[str] = field(default_factory=list)
    sheets: list[str] = field(default_factory=list)
    ignored_sheets: list[str] = field(default_factory=list)
    layout: str | None = None  # a publisher's, whose columns are fixed
    columns: dict[str, str] = field(default_factory=dict)  # theirs → our field
    ignored_columns: list[str] = field(default_factory=list)
    #: What later commands follow: each field's column, and the columns that were set aside.
    fields: dict[str, str | None] = field(default_factory=dict)
    set_aside: list[str] = field(default_factory=list)
    left_out: dict[str, int] = field(default_factory=dict)
    first_left_out: dict[str, str] = field(default_factory=dict)
    #: Decisions that changed what the records hold, and mere observations.
    choices: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def choose(self, sentence: str) -> None:
        add_new(self.choices, [sentence])

    def note(self, sentence: str) -> None:
        add_new(self.notes, [sentence])

    def leave_out(self, reason: str, place: str, rows: int = 1) -> None:
        """`reason` goes after a count, as in "2 with a blank 'text'"."""
        self.left_out[reason] = self.left_out.get(reason, 0) + rows
        self.first_left_out.setdefault(reason, place)

    def reasons(self) -> str:
        def example(reason: str) -> str:
            place = self.first_left_out[reason].removeprefix(self.label).lstrip(",/ ")
            return f"{'first at ' * (self.left_out[reason] > 1)}{place}"

        return "; ".join(
            f"{n:,} {reason} ({example(reason)})" for reason, n in self.left_out.items()
        )

    def why_empty(self) -> str:
        if list(self.left_out) in ([blank_reason(self.fields.get("target"))], [NO_LABEL]):
            return f"is unlabelled: it holds only {self.reasons()}. {USE_PREDICT}"
        return f"holds no records, as every row was left out: {self.reasons()}"

    def lines(self) -> Iterator[tuple[str, str]]:
        """Each a heading and its text."""
        if self.files != [self.label]:
            yield "files", listed(self.files)
        if self.sheets:
            yield "sheets", listed(map(repr, self.sheets))
        if self.layout:
            yield "layout", self.layout
        if self.columns:
            yield "columns", ", ".join(map(_as_field, self.columns, self.columns.values()))
        ignored = {
            "column": [f"{name!r:.60}" for name in self.ignored_columns],
            "sheet": list(map(repr, self.ignored_sheets)),
            "file": self.ignored_files,
        }
        for kind, names in ignored.items():
            if names:
                yield "ignored", f"the {kind}{'s' * (len(names) > 1)} {listed(names)}"
        if self.left_out:
            yield "left out", self.reasons()
        for sentence in (*self.choices, *self.notes):
            yield "note", sentence

    def summary(self, heading: str) -> list[str]:
        return [heading, *(f"  {name:<12} {text}" for name, text in self.lines())]


def published(plans: Sequence[Plan]) -> Json:
    """The plans of one split, without the names of files and sheets."""
    ignored = dict.fromkeys(name[:80] for plan in plans for name in plan.ignored_columns)
    counted = ("files", "ignored_files", "sheets", "ignored_sheets")
    return {
        **{name: sum(len(getattr(plan, name)) for plan in plans) for name in counted},
        "layouts": list(dict.fromkeys(plan.layout for plan in plans if plan.layout)),
        "columns": {name: held for plan in plans for name, held in plan.columns.items()},
        "ignored_columns": list(ignored)[:_RECORDED_COLUMNS],
        "left_out": dict(sum((Counter(plan.left_out) for plan in plans), Counter[str]())),
        "notes": list(dict.fromkeys(s for plan in plans for s in (*plan.choices, *plan.notes))),
    }


def add_new(known: list[str], names: Iterable[str]) -> None:
    known.extend(name for name in names if name not in known)


def listed(items: Iterable[str]) -> str:
    items = list(items)
    more = len(items) - _LISTED
    return ", ".join(items[:_LISTED]) + (f" and {more:,} more" if more > 0 else "")


def _as_field(column: str, held: str) -> str:
    return f"{column!r}{f' as {held}' * (column != held)}{_EFFECTS.get(held, '')}"
