"""The LightningModule that every tool's module extends: what a job supplies, and evaluation."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, distributed

from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.lightning.contract import (
    Details,
    Evaluation,
    Example,
    Records,
    Rows,
    Start,
    Step,
    ToolData,
)
from tensorcode.lightning.evaluation.higher_is_better import oriented
from tensorcode.lightning.fitting.resuming import ResumableModule
from tensorcode.lightning.metrics import Metrics, values_of
from tensorcode.lightning.roles import Predictor, Reporter
from tensorcode.networks.batches import Array, Batch, to_device
from tensorcode.networks.layers import evaluating
from tensorcode.networks.workspace import ABLATIONS, checked_ablation
from tensorcode.tools.base import PretrainedModule

Tool = TypeVar("Tool", bound=PretrainedModule)
Data = TypeVar("Data", bound=ToolData)
Scored = Mapping[str, Tensor | Sequence[Any]]


class ToolModule(ResumableModule, Generic[Tool, Data]):
    """A subclass supplies a loss, per-row results and metrics; see docs/architecture.md."""

    tool: Tool
    predictor: ClassVar[Predictor[Any]] = Predictor()
    #: The validation metric that chooses the best checkpoint. `loss` breaks ties.
    monitor: str = "loss"
    #: Values of `ablation` that `score_batch` understands, to be reported beside the result.
    ablations: Sequence[str] = ABLATIONS
    #: How many records the reloaded artifact has to reproduce.
    export_check_rows: ClassVar[int] = 64
    #: Whether `build_tool` itself sees to `Start.refuse_forgetting`, as it knows a way round.
    guards_against_forgetting: ClassVar[bool] = False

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
        self.save_hyperparameters(ignore="tool", logger=False)
        self.tool = tool
        self.workspace_ablation = checked_ablation(workspace_ablation)
        self._data: Data | None = None
        self.validation: Evaluation | None = None
        self._validated: list[Rows] = []
        #: The step whose weights the command has loaded as the best.
        self.kept_step: int | None = None

    # What a tool's module supplies.

    @classmethod
    def build_tool(cls, start: Start, data: Data) -> Tool:
        """The tool to train. `data` has its records loaded but is not yet attached."""
        raise NotImplementedError

    def score_batch(self, batch: Batch, ablation: str | None) -> Scored:
        """Results with one entry a row. Ablations of one batch are scored one after another."""
        raise NotImplementedError

    def measure(self, rows: Rows, split: str) -> Metrics:
        raise NotImplementedError

    def reporter(self) -> Reporter:
        return Reporter()

    # What it may change.

    @classmethod
    def completed(cls, start: Start) -> Start:
        """The start as it will be used and recorded, such as with a default foundation."""
        return start

    def default_epochs(self, steps_per_epoch: int) -> int:
        return 3

    def plan_epochs(self, epochs: int) -> int:
        """Hears of a run of the default length, and returns the epochs between validations."""
        return 1

    def selection_score(self, values: Mapping[str, float]) -> float:
        """From the validation metrics. The checkpoint with the highest is kept."""
        return oriented(self.monitor, values[self.monitor])

    def gains_from_bf16(self) -> bool:
        return True

    def begin(self) -> None:
        """Called once data is attached, before the untrained model is evaluated."""

    def prepare_fit(self) -> None:
        """Fit whatever needs no step. It may be called more than once."""

    @property
    def starts_fitted(self) -> bool:
        """Whether `prepare_fit` leaves a model that training has to beat."""
        return False

    @property
    def takes_steps(self) -> bool:
        return True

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

    def row_scores(self, rows: Rows, split: str) -> Array | None:
        """A number a row whose mean moves as `monitor` does, for comparing runs row by row."""
        return rows.get(self.monitor)

    def split_facts(self, rows: Rows, split: str) -> Json:
        """More for the record, from the rows of the split that it compares on."""
        return {}

    def exported_rows(self, rows: Array) -> Rows | None:
        """These validation rows under the tool itself, if other models were judged on them."""
        return None

    # What the commands ask of its predictor and its reporter. A small job can answer here.

    @classmethod
    def predict_records(cls, tool: Tool, records: Sequence[Example]) -> list[Json]:
        return cls.predictor.predict(tool, records)

    @classmethod
    def example(cls, tool: Tool) -> Json:
        return cls.predictor.example(tool)

    def reproduces(self, prediction: Json, row: Mapping[str, Any]) -> bool:
        return self.predictor.reproduces(self.tool, prediction, row)

    def usage(self) -> str:
        return self.reporter().usage()

    def details(self, rows: Rows, split: str) -> Details:
        return self.reporter().details(rows, split)

    def facts(self) -> Json:
        return self.reporter().facts()

    def warnings(self) -> list[str]:
        return self.reporter().warnings()

    def notes(self) -> list[str]:
        return self.reporter().notes()

    # The shared machinery.

    @property
    def data(self) -> Data:
        if self._data is None:
            raise InputError("the module has no data: give the Trainer one of our DataModules")
        return self._data

    def use(self, data: Data) -> None:
        """Bind a DataModule and have it tokenise for this tool."""
        if self._data is not data:
            self._data = data
            data.attach(self.tool)
            self.begin()

    def spare_batch(self) -> Batch:
        return self.data.spare_batch()

    @contextmanager
    def _whole_tool(self) -> Iterator[None]:
        self.write_back()
        shards = self.shards if self.shards and not self.shards.is_whole else None
        if shards:
            shards.make_whole()
        yield
        if shards:
            shards.split()

    def evaluate(
        self, split: str, ablations: Sequence[str | None] = (None,), *, shared: bool = False
    ) -> list[Evaluation]:
        """One evaluation for each ablation, in float32. With `shared`, all ranks must call it."""
        shared = shared and self._trainer is not None
        place = (self.global_rank, self.trainer.world_size) if shared else (0, 1)
        parts: list[list[Rows]] = [[] for _ in ablations]
        with self._whole_tool(), evaluating(self.tool):
            for step in self.data.evaluation_steps(split, *place):
                for part, rows in zip(parts, self._score_step(step, ablations), strict=True):
                    part += rows
        return [self.gathered(part, split, shared) for part in parts]

    def _score_step(self, step: Step, ablations: Sequence[str | None]) -> list[list[Rows]]:
        if not step.batches:
            return [[] for _ in ablations]
        (batch,) = (to_device(batch, self.device) for batch in step.batches)
        scored = (self.score_batch(batch, name or self.workspace_ablation) for name in ablations)
        return [[as_arrays(results) | {"row": step.rows}] for results in scored]

    def gathered(self, parts: list[Rows], split: str, shared: bool) -> Evaluation:
        if shared and self.trainer.world_size > 1:
            of_ranks: list[Any] = [None] * self.trainer.world_size
            distributed.all_gather_object(of_ranks, parts)
            parts = [part for of_rank in of_ranks for part in of_rank]
        order = np.argsort(np.concatenate([part["row"] for part in parts]))
        rows = {name: np.concatenate([part[name] for part in parts])[order] for name in parts[0]}
        return Evaluation(self.measure(rows, split), rows)

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if data := self.trainer.datamodule:  # type: ignore[attr-defined]
            self.use(data)
        if stage == "fit":
            self.prepare_fit()

    def on_validation_epoch_start(self) -> None:
        self._resumes_clock = self.history.stop_clock()
        self.log_training()
        self.write_back()
        if self.shards:
            self.shards.make_whole()

    def validation_step(self, step: Step) -> None:
        self._validated += self._score_step(step, [None])[0]

    def on_validation_epoch_end(self) -> None:
        parts, self._validated = self._validated, []
        if not self.trainer.sanity_checking:
            self._note_validation(self.gathered(parts, "val", shared=True))
            self.log_dict(self._named("val", self.validation), logger=False)
        if self.shards:
            self.shards.split()
        if self._resumes_clock:
            self.history.start_clock()

    def validate_now(self) -> None:
        """Outside Lightning's schedule, once the last step is taken. All ranks must call it."""
        self.history.stop_clock()
        self.log_training()
        self._note_validation(*self.evaluate("val", shared=True))

    def _note_validation(self, evaluation: Evaluation) -> None:
        self.validation = evaluation
        self.record(self._named("val", evaluation))

    def test_step(self, step: Step) -> None:
        self.validation_step(step)

    def on_test_epoch_end(self) -> None:
        parts, self._validated = self._validated, []
        self.log_dict(self._named("test", self.gathered(parts, "test", shared=True)))

    def predict_step(self, batch: Records | Sequence[Example]) -> list[Json]:
        """What `tensorcode predict` writes for each record."""
        records = batch.records if isinstance(batch, Records) else batch
        with torch.autocast(self.device.type, enabled=False):
            return self.predict_records(self.tool, records)

    @staticmethod
    def _named(split: str, evaluation: Evaluation | None) -> dict[str, float]:
        values = values_of(evaluation.metrics) if evaluation else {}
        return {f"{split}/{name}": value for name, value in values.items()}


AnyModule = ToolModule[Any, Any]


def as_arrays(results: Scored) -> Rows:
    return {name: _as_array(column) for name, column in results.items()}


def _as_array(column: Tensor | Iterable[Any]) -> Any:
    if not isinstance(column, Tensor):
        return np.fromiter(column, object)
    return (column.float() if column.dtype == torch.bfloat16 else column).cpu().numpy()
