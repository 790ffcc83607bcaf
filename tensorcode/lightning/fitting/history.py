"""What a run has done so far. It travels in the checkpoints."""

import time
from collections.abc import Mapping
from typing import Any

import torch
from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities import rank_zero_only
from torch import Tensor

from tensorcode.checks import Json


class History:
    def __init__(self) -> None:
        self.rows: list[dict[str, float]] = []
        self.examples = 0
        self.seconds = 0.0
        self.epoch, self.rate = 0, 0.0  # of the latest step
        # These stay on the device, so that a step reads nothing on the host.
        self.totals = torch.zeros(3)  # since the last row: loss, weight, non-finite steps
        self.gradient_norm = torch.zeros(())  # of the latest step
        self._started: float | None = None

    def to(self, device: torch.device) -> None:
        self.totals, self.gradient_norm = self.totals.to(device), self.gradient_norm.to(device)

    def add_step(self, terms: Tensor, failed: Tensor) -> None:
        self.totals += torch.cat([terms, failed.unsqueeze(0)])

    def start_clock(self) -> None:
        self._started = time.perf_counter()

    def stop_clock(self) -> bool:
        """Whether it was running."""
        if self._started is None:
            return False
        self.totals.tolist()  # waits for the device
        self.seconds += time.perf_counter() - self._started
        self._started = None
        return True

    def state(self) -> Json:
        if self.stop_clock():
            self.start_clock()
        totals = self.totals.to("cpu", copy=True)
        return {
            "history": self.rows,
            "examples": self.examples,
            "seconds": self.seconds,
            "totals": totals,
        }

    def restore(self, state: Json) -> None:
        self.rows, self.examples, self.seconds = (
            state["history"],
            state["examples"],
            state["seconds"],
        )
        self.totals = state["totals"].to(self.totals, copy=True)


class HistoryLogger(Logger):
    """Adds what callbacks log to the history, and so to `metrics.csv`."""

    name, version = "callbacks", ""

    def __init__(self, history: History) -> None:
        super().__init__()
        self.history = history

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        values = {name: float(value) for name, value in metrics.items()}
        self.history.rows.append({"step": step or 0, "epoch": self.history.epoch, **values})

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """They are in `config.yaml`."""
