"""Keeps the latest and the best checkpoint, stops early, and saves on SIGTERM or a time-out."""

import math
import sys
import time
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import StochasticWeightAveraging, WeightAveraging

from tensorcode import checks
from tensorcode.errors import RunError
from tensorcode.files import PARTIAL_SUFFIX
from tensorcode.lightning.base import AnyModule, ToolModule
from tensorcode.lightning.callbacks.stopping import StopSignals, agreed
from tensorcode.lightning.metrics import values_of

LAST = "last.ckpt"


class Checkpoints(Callback):
    """Saves only between steps, after any validation, where a run's state is unambiguous."""

    def __init__(
        self,
        folder: Path,
        *,
        patience: int | None = None,
        every_minutes: float = 10,
        every_steps: int | None = None,
        max_seconds: float = math.inf,
    ) -> None:
        self.folder = folder
        self.patience = patience
        self.every_seconds = 60 * checks.number(every_minutes, "checkpoint.every_minutes", 0)
        self.every_steps = every_steps and checks.integer(every_steps, "checkpoint.every_steps")
        self.max_seconds = max_seconds  # of one start, where Lightning's Timer counts them all
        self.best_score: list[float] = []
        self.best_step = 0
        self.lowest_loss = math.inf
        self.validated_step = 0
        self.stale_validations = 0
        self.finished = False
        self._saved_step = 0
        self._saved_at = time.monotonic()
        self._signals = StopSignals()

    def state_dict(self) -> dict[str, Any]:
        names = "best_score best_step lowest_loss validated_step stale_validations finished"
        return {name: getattr(self, name) for name in names.split()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for name in self.state_dict():
            setattr(self, name, state_dict[name])

    @property
    def best_path(self) -> Path:
        # Named by step, so that the file which `last.ckpt` refers to is never overwritten.
        return self.folder / f"best-{self.best_step:08d}.ckpt"

    @property
    def last_path(self) -> Path:
        return self.folder / LAST

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        assert isinstance(pl_module, ToolModule)
        pl_module.saves_frozen_weights = self._averages(trainer)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert isinstance(pl_module, ToolModule)
        self._signals.listen()
        if pl_module.starts_fitted and not self.best_score:
            pl_module.validate_now()
            self._judge(trainer, pl_module)
        self._saved_step, self._saved_at = trainer.global_step, time.monotonic()
        self._first_step, self._deadline = self._saved_step, self._saved_at + self.max_seconds

    def on_train_batch_start(self, trainer: Trainer, _: Any, __: Any, batch_idx: int) -> None:
        if batch_idx % trainer.accumulate_grad_batches:
            return
        step, now = trainer.global_step, time.monotonic()
        stop, timed_out, overdue = agreed(
            trainer,
            self._signals.received,
            now > self._deadline and step > self._first_step,
            now - self._saved_at > self.every_seconds,
        )
        on_schedule = self.every_steps and step % self.every_steps == 0
        due = stop or timed_out or overdue or on_schedule or self.validated_step > self._saved_step
        if due and step > self._saved_step:
            self._save_last(trainer)
        self._stop_on(stop, trainer)
        if timed_out:
            raise RunError(
                f"trainer.max_time was over at step {step}, so nothing was exported. "
                "The same command goes on from there."
            )

    def _stop_on(self, signal_number: int, trainer: Trainer) -> None:
        if signal_number:
            if trainer.is_global_zero:
                step = trainer.global_step
                print(
                    f"Stopped at step {step}. The same command goes on from there.", file=sys.stderr
                )
            raise SystemExit(128 + signal_number)

    def on_save_checkpoint(self, trainer: Trainer, _: Any, checkpoint: dict[str, Any]) -> None:
        # Lightning has already counted the batch that is about to start, and would skip it.
        progress = checkpoint.get("loops", {}).get("fit_loop", {}).get("epoch_loop.batch_progress")
        if progress and not self.finished:
            progress["is_last_batch"] = False
            for counts in (progress["total"], progress["current"]):
                counts["ready"] = counts["completed"]

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.sanity_checking:
            assert isinstance(pl_module, ToolModule)
            self._judge(trainer, pl_module)

    def _judge(self, trainer: Trainer, module: AnyModule) -> None:
        assert module.validation is not None
        values = values_of(module.validation.metrics)
        loss = values.get("loss", 0.0)
        score = [module.selection_score(values), -loss]
        if not all(map(math.isfinite, score)):
            raise RunError("the validation results are not finite. Lower optimizer.lr.")
        self.validated_step = trainer.global_step
        improved = score > self.best_score
        self.stale_validations = (
            0 if improved or loss < self.lowest_loss else self.stale_validations + 1
        )
        self.lowest_loss = min(loss, self.lowest_loss)
        if improved:
            self.best_score, self.best_step = score, trainer.global_step
            trainer.save_checkpoint(self.best_path, weights_only=not self._averages(trainer))
        # Lightning would keep an earlier request pending, and a resumed run would not know of it.
        steps = math.ceil(trainer.num_training_batches / trainer.accumulate_grad_batches)
        may_stop = trainer.global_step >= (trainer.min_epochs or 0) * steps
        if may_stop and self.patience is not None and self.stale_validations >= self.patience:
            trainer.should_stop = True

    @staticmethod
    def _averages(trainer: Trainer) -> bool:
        """Such a callback sets its weights at the end, and adds them only to a full checkpoint."""
        callbacks: list[Callback] = trainer.callbacks  # type: ignore[attr-defined]
        return any(isinstance(c, StochasticWeightAveraging | WeightAveraging) for c in callbacks)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert isinstance(pl_module, ToolModule)
        # `max_steps` may have ended the run between validations.
        if self.validated_step != trainer.global_step or self._averages(trainer):
            pl_module.validate_now()
            self._judge(trainer, pl_module)
        self.finished = True
        self._save_last(trainer)
        (self._signals.received,) = agreed(trainer, self._signals.received)

    def keep_start(self, trainer: Trainer, module: AnyModule) -> None:
        """In place of a fit, for a module that takes no steps."""
        module.saves_frozen_weights, self.finished = False, True
        module.validate_now()
        trainer.save_checkpoint(self.best_path, weights_only=True)
        self._save_last(trainer)

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._stop_on(self._signals.received, trainer)

    def _save_last(self, trainer: Trainer) -> None:
        trainer.save_checkpoint(self.last_path, weights_only=False)
        self._saved_step, self._saved_at = trainer.global_step, time.monotonic()
        if trainer.is_global_zero:
            for path in (
                *self.folder.glob("best-*.ckpt"),
                *self.folder.glob(f".*{PARTIAL_SUFFIX}"),
            ):
                if path != self.best_path:
                    path.unlink()
