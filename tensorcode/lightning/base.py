"""The LightningModule that every tool's module extends: what a job supplies, and evaluation."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, distributed

from tensorcode.checks import Json
from tensorcode.lightning.contract import Details, Evaluation, Example, Rows, Start, Step
from tensorcode.lightning.fitting.module import SteppingModule
from tensorcode.lightning.metrics import Metrics, values_of
from tensorcode.networks.batches import Array, Batch, to_device
from tensorcode.networks.layers import evaluating
from tensorcode.networks.workspace import ABLATIONS, checked_ablation
from tensorcode.tools.base import PretrainedModule

Tool = TypeVar("Tool", bound=PretrainedModule)
Scored = Mapping[str, Tensor | Sequence[Any]]


class ToolModule(SteppingModule, Generic[Tool]):
    """A subclass supplies a loss, per-row results and metrics; see docs/architecture.md."""

    tool_class: ClassVar[Any]
    #: The validation metric that chooses the best checkpoint. `loss` breaks ties.
    monitor: str = "loss"
    #: Values of `ablation` that `score_batch` understands, to be reported beside the result.
    ablations: Sequence[str] = ABLATIONS
    #: How many records the reloaded artifact has to reproduce.
    export_check_rows: ClassVar[int] = 64

    def __init__(
        self,
        tool: Tool,
        *,
        optimizer: Mapping[str, Any] | None = None,
        workspace_ablation: str | None = None,
        cuda_graphs: bool = True,
        seed: int = 0,
    ) -> None:
        super().__init__(optimizer, cuda_graphs, seed)
        self.tool = tool
        self.workspace_ablation = checked_ablation(workspace_ablation)
        self.data: Any = None
        self.validation: Evaluation | None = None
        self._validated: list[Rows] = []

    # What a tool's module supplies.

    @classmethod
    def build_tool(cls, start: Start, data: Any) -> Tool:
        """The tool to train. `data` has its records loaded but is not yet attached."""
        raise NotImplementedError

    def score_batch(self, batch: Batch, ablation: str | None) -> Scored:
        """Results with one entry a row. Ablations of one batch are scored one after another."""
        raise NotImplementedError

    def measure(self, rows: Rows, split: str) -> Metrics:
        raise NotImplementedError

    @classmethod
    def predict_records(cls, tool: Tool, records: Sequence[Example]) -> list[Json]:
        """What `tensorcode predict` writes, through the tool's public interface."""
        raise NotImplementedError

    @classmethod
    def example(cls, tool: Tool) -> Json:
        """Made-up inputs of one record, for `tensorcode validate`."""
        raise NotImplementedError

    def usage(self) -> str:
        """Python for the card that goes on from `tool = ….from_pretrained(…)`."""
        raise NotImplementedError

    # What it may change.

    @classmethod
    def completed(cls, start: Start) -> Start:
        """The start as it will be used and recorded, such as with a default foundation."""
        return start

    def default_epochs(self, steps_per_epoch: int) -> int:
        return 3

    def gains_from_bf16(self) -> bool:
        return True

    def begin(self) -> None:
        """Called once data is attached, before the untrained model is evaluated."""

    def finish(self) -> None:
        """Turn the best weights into the tool to export: fold, merge or calibrate."""

    def after_export(self, artifact: Path) -> None:
        """Write anything that belongs beside the artifact."""

    def untrained_metrics(self, split: str) -> Metrics:
        """The `untrained` baseline, which all ranks measure before the first step."""
        return self.evaluate(split, shared=True)[0].metrics

    def baselines(self, split: str, rows: Rows) -> dict[str, Metrics]:
        """Results that need no trained model. `rows` are the trained model's on that split."""
        return {}

    def reproduces(self, prediction: Json, row: Mapping[str, Any]) -> bool:
        """Whether a public prediction matches what evaluation found for the same record."""
        return True

    def row_scores(self, rows: Rows, split: str) -> Array | None:
        """A number a row whose mean moves as `monitor` does, for comparing runs row by row."""
        return rows.get(self.monitor)

    def details(self, rows: Rows, split: str) -> Details:
        return Details()

    def facts(self) -> Json:
        """More for the evaluation record; no training text and no paths."""
        return {}

    def notes(self) -> list[str]:
        """Sentences for the card's list of limits."""
        return []

    # The shared machinery.

    def use(self, data: Any) -> None:
        """Bind a DataModule and have it tokenise for this tool."""
        if self.data is not data:
            self.data = data
            data.attach(self.tool)
            self.begin()

    def evaluate(
        self, split: str, ablations: Sequence[str | None] = (None,), *, shared: bool = False
    ) -> list[Evaluation]:
        """One evaluation for each ablation, in float32. With `shared`, all ranks must call it."""
        shared = shared and self._trainer is not None
        place = (self.global_rank, self.trainer.world_size) if shared else (0, 1)
        parts: list[list[Rows]] = [[] for _ in ablations]
        with evaluating(self.tool):
            for step in self.data.evaluation_steps(split, *place):
                for part, rows in zip(parts, self._score_step(step, ablations), strict=True):
                    part += rows
        return [self._evaluation(part, split, shared) for part in parts]

    def _score_step(self, step: Step, ablations: Sequence[str | None]) -> list[list[Rows]]:
        if not step.batches:
            return [[] for _ in ablations]
        (batch,) = (to_device(batch, self.device) for batch in step.batches)
        scored = (self.score_batch(batch, name or self.workspace_ablation) for name in ablations)
        return [[_as_arrays(results) | {"row": step.rows}] for results in scored]

    def _evaluation(self, parts: list[Rows], split: str, shared: bool) -> Evaluation:
        if shared and self.trainer.world_size > 1:
            of_ranks: list[Any] = [None] * self.trainer.world_size
            distributed.all_gather_object(of_ranks, parts)
            parts = [part for of_rank in of_ranks for part in of_rank]
        order = np.argsort(np.concatenate([part["row"] for part in parts]))
        rows = {name: np.concatenate([part[name] for part in parts])[order] for name in parts[0]}
        return Evaluation(self.measure(rows, split), rows)

    def setup(self, stage: str) -> None:
        super().setup(stage)
        self.use(self.trainer.datamodule)  # type: ignore[attr-defined]

    def validation_step(self, step: Step) -> None:
        self._validated += self._score_step(step, [None])[0]

    def on_validation_epoch_end(self) -> None:
        parts, self._validated = self._validated, []
        if not self.trainer.sanity_checking:
            self.note_validation(self._evaluation(parts, "val", shared=True))
            self.log_dict(self._named("val", self.validation), logger=False)

    def note_validation(self, evaluation: Evaluation) -> None:
        self.validation = evaluation
        self.record(self._named("val", evaluation))
        self._start_clock()

    def test_step(self, step: Step) -> None:
        self.validation_step(step)

    def on_test_epoch_end(self) -> None:
        parts, self._validated = self._validated, []
        self.log_dict(self._named("test", self._evaluation(parts, "test", shared=True)))

    @staticmethod
    def _named(split: str, evaluation: Evaluation | None) -> dict[str, float]:
        values = values_of(evaluation.metrics) if evaluation else {}
        return {f"{split}/{name}": value for name, value in values.items()}


def _as_arrays(results: Scored) -> Rows:
    return {name: _as_array(column) for name, column in results.items()}


def _as_array(column: Tensor | Iterable[Any]) -> Any:
    if not isinstance(column, Tensor):
        return np.fromiter(column, object)
    return (column.float() if column.dtype == torch.bfloat16 else column).cpu().numpy()
