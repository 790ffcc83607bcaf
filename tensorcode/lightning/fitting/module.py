"""The training half of every tool's module: taking steps, logging them, and resuming."""

import gc
import time
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer

from tensorcode.errors import InputError, RunError
from tensorcode.lightning.contract import Step
from tensorcode.lightning.fitting.optimization import Optimization
from tensorcode.lightning.fitting.sharding import ShardedEngine
from tensorcode.lightning.strategies.engine import StepEngine
from tensorcode.lightning.strategies.fused import ShardedStrategy
from tensorcode.networks.batches import Batch, LossTerms
from tensorcode.networks.speedups.bags import sparse_gradients

CHECKPOINT_VERSION = 1


class SteppingModule(LightningModule):
    #: False if the loss needs values on the host or talks to other ranks.
    capturable: bool = True

    def __init__(self, optimizer: Mapping[str, Any] | None, cuda_graphs: bool, seed: int) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.strict_loading = False  # checkpoints leave frozen weights out
        self.optimizer_settings = dict(optimizer or {})
        self.cuda_graphs = cuda_graphs
        self.seed = seed
        self.history: list[dict[str, float]] = []
        self.examples_seen = 0
        self.training_seconds = 0.0
        self._engine: StepEngine | None = None
        self._resumed_totals: Tensor | None = None
        self._bf16 = False

    # What a tool's module supplies, or may change.

    def loss_terms(self, batch: Batch) -> LossTerms:
        raise NotImplementedError

    def default_optimization(self) -> Optimization:
        return Optimization()

    def make_optimizer(self, groups: list[dict[str, Any]]) -> Optimizer:
        """Any optimiser that can be captured and takes a tensor as `lr`."""
        betas = self.optimization.beta1, self.optimization.beta2
        return AdamW(groups, betas=betas, fused=True)

    def backward_batch(self, batch: Batch) -> LossTerms:
        """Add the gradient of the batch's summed loss to the parameters."""
        terms = self.mixed_precision_loss(batch)
        terms.total.backward()
        return terms

    # The shared machinery.

    @property
    def optimization(self) -> Optimization:
        return self.default_optimization().overridden(self.optimizer_settings)

    def mixed_precision(self) -> AbstractContextManager[Any]:
        return torch.autocast(self.device.type, torch.bfloat16, self._bf16, cache_enabled=False)

    def mixed_precision_loss(self, batch: Batch) -> LossTerms:
        with self.mixed_precision():
            return self.loss_terms(batch)

    def setup(self, stage: str) -> None:
        precision = self.trainer.precision
        if precision not in ("32-true", "bf16-mixed"):
            raise InputError(
                f"trainer.precision {precision} is not supported: use 32 or bf16-mixed"
            )
        self._bf16 = precision == "bf16-mixed"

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
        self._start_clock()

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

    def _start_clock(self) -> None:
        self._clock = time.perf_counter()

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
