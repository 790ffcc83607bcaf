"""What LightningModules, DataModules and the commands hand to each other."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, Self

from tensorcode import checks
from tensorcode.artifacts.hub import find_artifact
from tensorcode.artifacts.manifest import Manifest
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.networks.batches import Array, Batch, Ragged

if TYPE_CHECKING:
    from tensorcode.lightning.metrics import Metrics

#: Per-row results by name, in the order of the split's rows.
Rows = dict[str, Array]
#: How many of the worst mistakes a report shows.
LISTED_MISTAKES = 25


class Step:
    """This rank's part of one optimiser step, or of one evaluation batch. It may be empty.

    It is not a dataclass or a collection because Lightning would walk through those at each step.
    """

    __slots__ = ("batches", "examples", "rows")

    def __init__(self, batches: list[Batch], rows: Array, examples: int) -> None:
        self.batches = batches
        self.rows = rows  # of the split, in the order of the batches
        self.examples = examples  # over all ranks


@dataclass(frozen=True)
class Start:
    """Where a run's tool comes from."""

    foundation: str | None = None
    revision: str | None = None
    freeze_foundation: bool | None = None  # None leaves it to the tool
    init_from: str | None = None
    architecture: str = "standard"
    model: Json = field(default_factory=dict)  # the `model` settings that are not null
    prompts: Json = field(default_factory=dict)
    teacher: str | None = None
    #: False if nothing says how to take steps, so that a job may do without any.
    asks_for_steps: bool = True
    #: The data's size over what `init_from` learnt this job from; 1 if that is unknown.
    share_of_earlier_rows: float = 1.0
    #: Whether the user accepts a loss on the earlier data, or guards against it with `data.val`.
    may_forget: bool = True

    @property
    def has_earlier_data(self) -> bool:
        return self.share_of_earlier_rows >= 0.9  # a few rows may have been weeded out

    def refuse_forgetting(self) -> None:
        if not (self.has_earlier_data or self.may_forget):
            share = self.share_of_earlier_rows
            raise self.forgetting(f"it has {share:.1%} as many rows as that was trained on")

    def forgetting(self, cause: str) -> InputError:
        return InputError(
            f"training on this data alone would make init_from forget what it knows: {cause}. "
            "Add the data that it was trained on, as in data.train=[OLD,NEW]; or give "
            "data.val=FILE with rows that it has to keep getting right; or set "
            "allow_forgetting=true."
        )

    def require_standard(self, *, may_freeze: bool = True) -> None:
        checks.choice(self.architecture, "architecture", ["standard"])
        if self.freeze_foundation and not may_freeze:
            raise InputError("freeze_foundation leaves this job nothing to train")

    def require_same_model(self, *may_change: str) -> None:
        """For a run that goes on from the model of `init_from`."""
        given = [f"model.{name}" for name in self.model if name not in may_change]
        if given := ["foundation"] * bool(self.foundation) + given:
            raise InputError(f"init_from brings its own model: leave {', '.join(given)} unset")

    def with_default(self, foundation: str, part: str) -> Self:
        """With this foundation, unless one is named or `init_from` already has the part."""
        earlier = Manifest.read(find_artifact(self.init_from)).config if self.init_from else {}
        return (
            self if self.foundation or earlier.get(part) else replace(self, foundation=foundation)
        )


@dataclass
class Evaluation:
    metrics: "Metrics"
    rows: Rows


@dataclass
class Details:
    """What the report shows beyond the record. It may quote the data, so it is never exported."""

    mistakes: list[dict[str, str]] = field(default_factory=list)  # worst first; column → text
    confusion: tuple[Sequence[str], Sequence[str]] | None = None  # each row's truth and choice
    reliability: tuple[Array, Array] | None = None  # each row's confidence and correctness
    pictures: list[tuple[bytes, str]] = field(default_factory=list)  # PNG and caption


class Example(Protocol):
    """A checked record."""

    inputs: Json
    target: Any
    place: str
    id: str | None


@dataclass(slots=True)
class Unreadable:
    """Stands in for a row that gave no record."""

    place: str
    error: str  # starts with the place
    id: str | None = None
    is_blank: bool = False  # which is no fault of the file


class InputRows(Protocol):
    """What to predict on: one item for each row."""

    @property
    def files(self) -> list[Path]: ...

    @property
    def folders(self) -> list[Path]: ...

    def __iter__(self) -> Iterator[Example | Unreadable]: ...

    def summary(self) -> list[str]: ...


class Records:
    """A batch to predict for. Like a `Step`, it is opaque to Lightning."""

    def __init__(self, records: Sequence[Example]) -> None:
        self.records = records


class Columns(Protocol):
    """A table of an encoded split."""

    def array(self, name: str) -> Array: ...

    def ragged(self, name: str) -> Ragged: ...


class ToolData(Protocol):
    """The part of a DataModule that modules and commands rely on. A job may ask for more."""

    batch_size: int
    #: Whether the run began under release 0.2, whose cut, vocabulary and defaults it then keeps.
    as_in_0_2: bool

    @property
    def splits(self) -> Sequence[str]: ...

    def load_records(self) -> None: ...

    def attach(self, tool: Any) -> None: ...

    def records(self, split: str, rows: Iterable[int] | None = None) -> Iterator[Example]: ...

    def distinct_records(self, split: str) -> Iterator[Example]: ...

    def unlabelled(self, source: str) -> Iterator[Example]: ...

    def inputs(self, names: Any) -> InputRows: ...

    def duplicate_keys(self, records: Sequence[Example]) -> Array: ...

    def folds_of(self, records: Sequence[Example], count: int) -> Array: ...

    def only(self, split: str) -> Self: ...

    def follow(self, extras: Json) -> None: ...

    def column_mapping(self) -> Json: ...

    def reading_summary(self) -> list[str]: ...

    def read_as_in_0_2(self) -> None: ...

    def steps_per_epoch(self) -> int: ...

    def evaluation_steps(self, split: str, rank: int = 0, ranks: int = 1) -> Iterable[Step]: ...

    def table(self, split: str) -> Columns: ...

    def spare_batch(self) -> Batch: ...

    def strata(self, split: str) -> Counter[str]: ...

    def describe(self) -> Mapping[str, Json]: ...

    def notes(self) -> list[str]: ...
