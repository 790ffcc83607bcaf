"""A progress bar that costs a step nothing, with a line for each validation."""

import time
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TextColumn

from tensorcode.lightning.base import ToolModule
from tensorcode.lightning.metrics import values_of

_REDRAW_SECONDS = 0.2
_LOG_LINE_SECONDS = 30


class ShowProgress(Callback):
    """Draws on a terminal; in a log it writes plain lines."""

    def __init__(self) -> None:
        self.console = Console(stderr=True, markup=False, highlight=False)
        columns = MofNCompleteColumn(), TextColumn("{task.fields[loss]}")
        self.bar = Progress(
            *Progress.get_default_columns(),
            *columns,
            console=self.console,
            auto_refresh=False,
            transient=True,
            disable=not self.console.is_terminal,
        )
        self._shown_at = time.monotonic()

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._total = int(trainer.estimated_stepping_batches)
        self._task = self.bar.add_task(
            "training", total=self._total, completed=trainer.global_step, loss=""
        )
        if trainer.is_global_zero:
            self.bar.start()

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        interval = _LOG_LINE_SECONDS if self.bar.disable else _REDRAW_SECONDS
        if time.monotonic() - self._shown_at < interval or not trainer.is_global_zero:
            return
        assert isinstance(pl_module, ToolModule)
        self._shown_at = time.monotonic()
        rows = reversed(pl_module.history.rows)
        losses = (row["train/loss"] for row in rows if "train/loss" in row)
        loss = next((f"loss {value:.4g}" for value in losses), "")
        if self.bar.disable:
            self.console.print(f"step {trainer.global_step}/{self._total}  {loss}")
        else:
            self.bar.update(self._task, completed=trainer.global_step, loss=loss, refresh=True)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert isinstance(pl_module, ToolModule)
        if trainer.is_global_zero and pl_module.validation:
            values = values_of(pl_module.validation.metrics)
            results = "  ".join(f"{name} {value:.4g}" for name, value in values.items())
            place = f"step {trainer.global_step}/{self._total}"
            self.console.print(f"{place}  validation: {results}", soft_wrap=True)

    def on_train_end(self, *_: Any) -> None:
        if not self.bar.disable:
            self.bar.stop()

    def on_exception(self, *_: Any) -> None:
        self.on_train_end()
