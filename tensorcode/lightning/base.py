"""The LightningModule that every tool's module extends: the step, evaluation and resuming."""

import gc
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor, distributed, nn
from torch.optim import AdamW, Optimizer

from tensorcode.checks import Json
from tensorcode.errors import InputError, RunError
from tensorcode.lightning.contract import Details, Evaluation, Example, Rows, Start, Step
from tensorcode.lightning.fitting.engine import StepEngine
from tensorcode.lightning.fitting.sharding import ShardedEngine
from tensorcode.lightning.fitting.strategy import ShardedStrategy
from tensorcode.lightning.metrics import Metrics, values_of
from tensorcode.lightning.optimization import Optimization
from tensorcode.networks.bags import sparse_gradients
from tensorcode.networks.batches import Array, Batch, LossTerms, to_device
from tensorcode.networks.layers import evaluating
from tensorcode.networks.workspace import ABLATIONS, checked_ablation
from tensorcode.tools.base import PretrainedModule

Tool = TypeVar("Tool", bound=PretrainedModule)
Scored = Mapping[str, Tensor | Sequence[Any]]
CHECKPOINT_VERSION = 1


class ToolModule(LightningModule, Generic[Tool]):
    """A subclass supplies a loss, per-row results and metrics; see docs/architecture.md."""

    tool_class: ClassVar[Any]
    #: The validation metric that chooses the best checkpoint. `loss` breaks ties.
    monitor: str = "loss"
    #: Values of `ablation` that `score_batch` understands, to be reported beside the result.
    ablations: Sequence[str] = ABLATIONS
    #: How many records the reloaded artifact has to reproduce.
    export_check_rows: ClassVar[int] = 64
    #: False if the loss needs values on the host or talks to other ranks.
    capturable: bool = True

    def __init__(
        self,
        tool: Tool,
        *,
        optimizer: Mapping[str, Any] | None = None,
        workspace_ablation: str | None = None,
        cuda_graphs: bool = True,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.strict_loading = False  # checkpoints leave frozen weights out
        self.tool = tool
        self.optimizer_settings = dict(optimizer or {})
        self.workspace_ablation = checked_ablation(workspace_ablation)
        self.cuda_graphs = cuda_graphs
        self.seed = seed
        self.data: Any = None
        self.history: list[dict[str, float]] = []
        self.examples_seen = 0
        self.training_seconds = 0.0
        self.validation: Evaluation | None = None
        self._engine: StepEngine | None = None
        self._resumed_totals: Tensor | None = None
        self._validated: list[Rows] = []
        self._bf16 = False

    # What a tool's module supplies.

    @classmethod
    def build_tool(cls, start: Start, data: Any) -> Tool:
        """The tool to train. `data` has its records loaded but is not yet attached."""
        raise NotImplementedError

    def loss_terms(self, batch: Batch) -> LossTerms:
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

    def default_optimization(self) -> Optimization:
        return Optimization()

    def default_epochs(self, steps_per_epoch: int) -> int:
        return 3

    def gains_from_bf16(self) -> bool:
        return True

    def make_optimizer(self, groups: list[dict[str, Any]]) -> Optimizer:
        """Any optimiser that can be captured and takes a tensor as `lr`."""
        betas = self.optimization.beta1, self.optimization.beta2
        return AdamW(groups, betas=betas, fused=True)

    def begin(self) -> None:
        """Called once data is attached, before the untrained model is evaluated."""

    def backward_batch(self, batch: Batch) -> LossTerms:
        """Add the gradient of the batch's summed loss to the parameters."""
        terms = self.mixed_precision_loss(batch)
        terms.total.backward()
        return terms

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

    @property
    def optimization(self) -> Optimization:
        return self.default_optimization().overridden(self.optimizer_settings)

    def use(self, data: Any) -> None:
        """Bind a DataModule and have it tokenise for this tool."""
        if self.data is not data:
            self.data = data
            data.attach(self.tool)
            self.begin()

    def mixed_precision(self) -> AbstractContextManager[Any]:
        return torch.autocast(self.device.type, torch.bfloat16, self._bf16, cache_enabled=False)

    def mixed_precision_loss(self, batch: Batch) -> LossTerms:
        with self.mixed_precision():
            return self.loss_terms(batch)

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
        precision = self.trainer.precision
        if precision not in ("32-true", "bf16-mixed"):
            raise InputError(
                f"trainer.precision {precision} is not supported: use 32 or bf16-mixed"
            )
        self._bf16 = precision == "bf16-mixed"
        self.use(self.trainer.datamodule)  # type: ignore[attr-defined]

    def configure_optimizers(self) -> Optimizer:
        return self.make_optimizer(self.optimization.groups(self))

    def on_fit_start(self) -> None:
        self.train()  # a loaded tool is in eval mode, and Lightning would leave it so
        self.trainer.strategy.model = self  # the engine does the work of a DDP wrapper

    def on_train_start(self) -> None:
        self._settings = self.optimization
        self._total_steps = int(self.trainer.estimated_stepping_batches)
        self._engine = self.make_engine()
        if self._resumed_totals is not None:
            self._engine.totals.copy_(self._resumed_totals)
        tables = (part for part in self.modules() if isinstance(part, nn.Embedding))
        # Else each look-up builds a gradient as large as its table.
        self._sparse_tables = [table for table in tables if table.weight.is_cpu]
        self._clock = time.perf_counter()

    def make_engine(self) -> StepEngine:
        if isinstance(strategy := self.trainer.strategy, ShardedStrategy):
            loss = self.mixed_precision_loss
            return ShardedEngine(loss, strategy.optimizers[0], strategy.shards, self._settings.clip)
        return StepEngine(
            self.backward_batch,
            self.trainer.optimizers[0],
            clip=self.optimization.clip,
            cuda_graphs=self.cuda_graphs and self.capturable,
            ranks=self.trainer.world_size,
        )

    def training_step(self, step: Step) -> None:
        assert self._engine is not None
        done = self.global_step
        self._seed_step(done)
        self._rate_share = self._settings.rate_share(done, self._total_steps)
        # Lightning counts steps through these hooks, which a replayed graph would not call.
        counter: Any = self.optimizers()
        counter._on_before_step()
        with torch.autocast(self.device.type, enabled=False), sparse_gradients(self._sparse_tables):
            self._engine.step(step.batches, self._rate_share)
        counter._on_after_step()
        self.examples_seen += step.examples
        interval = self.trainer.log_every_n_steps or 50  # type: ignore[attr-defined]
        if (done + 1) % interval == 0:
            self.log_training()

    def _seed_step(self, step: int) -> None:
        """Dropout depends on the seed, the step and the rank alone, so resuming stores no state."""
        seed = hash((self.seed, step, self.global_rank)) % 2**63
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.default_generators[self.device.index].manual_seed(seed)

    def log_training(self) -> None:
        """Record the loss since the last call; fail if any step was not finite."""
        if self._engine is None or not self._engine.totals.any():
            return
        loss, gradient_norm, finite = self._engine.progress()
        if not finite:
            raise RunError(
                f"the loss or its gradient was not finite by step {self.global_step}. "
                "Lower optimizer.lr, or set trainer.precision=32, in a new output_dir."
            )
        rate = self._settings.lr * self._rate_share
        self.record({"train/loss": loss, "train/gradient_norm": gradient_norm, "lr": rate})

    def record(self, values: Mapping[str, float]) -> None:
        # `current_epoch` has moved on by the time that a run's last step is validated.
        epoch = max(self.trainer.fit_loop.epoch_progress.current.ready - 1, 0)
        self.history.append({"step": self.global_step, "epoch": epoch, **values})
        for logger in self.loggers:
            logger.log_metrics(dict(values), self.global_step)

    def _stop_clock(self) -> None:
        if self._engine is not None:
            self._engine.settle()
            now = time.perf_counter()
            self.training_seconds += now - self._clock
            self._clock = now

    def on_validation_model_zero_grad(self) -> None:
        """The engine owns the gradients, and graphs hold their addresses."""
        self._stop_clock()
        self.log_training()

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
        self._clock = time.perf_counter()

    def test_step(self, step: Step) -> None:
        self.validation_step(step)

    def on_test_epoch_end(self) -> None:
        parts, self._validated = self._validated, []
        self.log_dict(self._named("test", self._evaluation(parts, "test", shared=True)))

    @staticmethod
    def _named(split: str, evaluation: Evaluation | None) -> dict[str, float]:
        values = values_of(evaluation.metrics) if evaluation else {}
        return {f"{split}/{name}": value for name, value in values.items()}

    def on_train_end(self) -> None:
        self._stop_clock()
        self.log_training()
        self._engine = None
        self.zero_grad()
        if self.device.type == "cuda":
            # Graphs and their stream hold memory that evaluation and later jobs could not reuse.
            gc.collect()
            torch.cuda.empty_cache()

    def trained_state(self) -> dict[str, Tensor]:
        """The state without frozen weights, which a rebuilt tool already has."""
        return {
            name: tensor.detach()
            for name, tensor in self.state_dict(keep_vars=True).items()
            if tensor.requires_grad or not isinstance(tensor, nn.Parameter)
        }

    def load_trained(self, state: Mapping[str, Tensor]) -> None:
        """Take the weights of a checkpoint, outside `fit`."""
        self.load_state_dict(state, strict=False)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._stop_clock()
        totals = self._engine.totals.cpu() if self._engine else None
        if totals is not None and totals[2]:
            self.log_training()
        checkpoint["state_dict"] = self.trained_state()
        checkpoint["tensorcode"] = {
            "format_version": CHECKPOINT_VERSION,
            "history": self.history,
            "examples": self.examples_seen,
            "seconds": self.training_seconds,
            "totals": totals,
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        saved = checkpoint.get("tensorcode", {})
        if saved.get("format_version") != CHECKPOINT_VERSION:
            raise InputError("the checkpoint was not written by this release of tensorcode")
        if checkpoint["state_dict"].keys() != self.trained_state().keys():
            raise InputError("the checkpoint holds other weights than this tool trains")
        self.history, self.examples_seen = saved["history"], saved["examples"]
        self.training_seconds, self._resumed_totals = saved["seconds"], saved["totals"]


def _as_arrays(results: Scored) -> Rows:
    return {name: _as_array(column) for name, column in results.items()}


def _as_array(column: Tensor | Iterable[Any]) -> Any:
    if not isinstance(column, Tensor):
        return np.fromiter(column, object)
    return (column.float() if column.dtype == torch.bfloat16 else column).cpu().numpy()
