"""What the scene job asks of its DataModule."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

from tensorcode.checks import Json
from tensorcode.images import Preprocessing
from tensorcode.lightning.contract import Rows, ToolData
from tensorcode.lightning.evaluation.generated_text import text_scores
from tensorcode.networks.batches import Array, Batch, Padding
from tensorcode.tools.ranking_inputs import Case, Target
from tensorcode.tools.scene import Scene


class SceneData(ToolData, Protocol):
    #: Whether the rows that were cut for validation are trained on too, and so judged by folds.
    is_pooled: bool

    @property
    def may_pool(self) -> bool: ...

    def pool(self) -> None: ...

    def training_folds(self, count: int) -> Array: ...

    def rows_shown(self, split: str, rows: Array, control: str) -> Array:
        """For each row, one whose own image is what the control shows it."""

    @property
    def labels(self) -> list[str]: ...

    @property
    def mode(self) -> Any:
        """The tables of the tool's mode."""

    @property
    def facts_by_split(self) -> Mapping[str, Json]: ...

    def decoded(self, records: Sequence[Any], preprocessing: Preprocessing) -> list[Array]: ...

    def collate(self, split: str, rows: Array, padding: Padding, shown: str = "own") -> Batch: ...

    def prompts(self, split: str, rows: Array, shown: str = "own") -> Batch: ...


def cases(tool: Scene, data: SceneData, split: str) -> Iterator[tuple[Case, Target]]:
    """A ranking Scene's records in the terms of a text ranker."""
    labels: Any = tool.default_inputs.get("candidates")
    for record in data.records(split):
        case = Case(record.inputs["question"], [], record.inputs.get("candidates", labels), [])
        yield case, Target([data.mode.target_index(record)], [1.0])


def description_scores(data: SceneData, rows: Rows, split: str) -> Array:
    """The `text_scores` of what a Scene wrote."""
    return text_scores(rows["text"], ([r.target] for r in data.records(split, rows["row"])))
