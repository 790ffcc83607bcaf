"""Keeps the latest and the best checkpoint, stops early, and saves on SIGTERM."""

import math
import sys
import time
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.plugins.io import TorchCheckpointIO

from tensorcode import checks
from tensorcode.errors import RunError
from tensorcode.files import PARTIAL_SUFFIX, replacing
from tensorcode.lightning.base import ToolModule
from tensorcode.lightning.callbacks.stopping import StopSignals
from tensorcode.lightning.evaluation.higher_is_better import oriented
from tensorcode.lightning.metrics import values_of

LAST = "last.ckpt"


def read_checkpoint(path: Path, *, mmap: bool = False) -> dict[str, Any]:
    try:
        checkpoint: dict[str, Any] = torch.load(path, "cpu", weights_only=True, mmap=mmap)
    except Exception as error:  # a damaged archive fails in many ways
        cause = str(error).split("\n")[0]
        raise RunError(
            f"{path} cannot be read ({cause:.200}). Restore it, or delete its folder to start over."
        ) from None
    return checkpoint


class AtomicCheckpointIO(TorchCheckpointIO):
    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        try:
            with replacing(path) as scratch, scratch.open("wb") as file:
                torch.save(checkpoint, file)
        except (OSError, RuntimeError) as error:
            raise RunError(
                f"cannot write {path} ({error.__context__ or error}). Earlier checkpoints "
                "are intact: free some space and run the same command again."
            ) from None

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return read_checkpoint(Path(path))


class Checkpoints(Callback):
    """Saves only between steps, after any validation, where a run's state is unambiguous."""

    def __init__(
        self,
        folder: Path,
        *,
        patience: int | None = None,
        every_minutes: float = 10,
        every_steps: int | None = None,
    ) -> None:
        self.folder = folder
        self.patience = patience
        self.every_seconds = 60 * checks.number(every_minutes, "checkpoint.every_minutes", 0)
        self.every_steps = every_steps and checks.integer(every_steps, "checkpoint.every_steps")
        self.best_score: list[float] = []
        self.best_step = 0
        self.lowest_loss = math.inf
        self.validated_step = 0
        self.stale_validations = 0
        self.finished = False
        self._saved_step = 0
        self._saved_at = time.monotonic()
        self._signals: StopSignals | None = None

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
        if stage == "fit":
            self._signals = StopSignals(trainer)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert self._signals is not None
        self._signals.listen()
        self._saved_step, self._saved_at = trainer.global_step, time.monotonic()

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        assert self._signals is not None
        step = trainer.global_step
        stop, overdue = self._signals.agreed(time.monotonic() - self._saved_at > self.every_seconds)
        on_schedule = self.every_steps and step % self.every_steps == 0
        due = stop or overdue or on_schedule or step == self.validated_step
        if due and step > self._saved_step:
            self._save_last(trainer)
        self._stop_on(stop, trainer)

    def _stop_on(self, signal_number: int, trainer: Trainer) -> None:
        if signal_number:
            if trainer.is_global_zero:
                step = trainer.global_step
                print(
                    f"Stopped at step {step}. The same command goes on from there.", file=sys.stderr
                )
            raise SystemExit(128 + signal_number)

    def on_exception(self, *_: Any) -> None:
        if self._signals:
            self._signals.restore()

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

    def _judge(self, trainer: Trainer, module: ToolModule[Any]) -> None:
        assert module.validation is not None
        values = values_of(module.validation.metrics)
        loss = values.get("loss", 0.0)
        score = [oriented(module.monitor, values[module.monitor]), -loss]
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
            trainer.save_checkpoint(self.best_path, weights_only=True)
        # Lightning would keep an earlier request pending, and a resumed run would not know of it.
        may_stop = trainer.global_step >= (trainer.min_epochs or 0) * trainer.num_training_batches
        if may_stop and self.patience is not None and self.stale_validations >= self.patience:
            trainer.should_stop = True

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert isinstance(pl_module, ToolModule) and self._signals is not None
        if self.validated_step != trainer.global_step:  # `max_steps` ended the run mid-epoch
            pl_module.on_validation_model_zero_grad()
            pl_module.note_validation(*pl_module.evaluate("val", shared=True))
            self._judge(trainer, pl_module)
        self.finished = True
        self._save_last(trainer)
        self._signals.restore()
        self._stop_on(self._signals.agreed(False)[0], trainer)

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
