"""SIGTERM and Ctrl-C during training only set a flag, which the ranks read between steps."""

import signal
import threading

import torch
from lightning.pytorch import Trainer
from torch import distributed


class StopSignals:
    """Takes the place of Lightning's handlers, which exit with status 0 and save nothing.

    Lightning puts the caller's own handlers back when the fit ends.
    """

    def __init__(self) -> None:
        self.received = 0

    def listen(self) -> None:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGINT):
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    signal.signal(number, self._note)

    def _note(self, number: int, _: object) -> None:
        if number == self.received == signal.SIGINT:  # a second Ctrl-C does not wait
            raise SystemExit(128 + number)
        self.received = number


def agreed(trainer: Trainer, *events: int) -> list[int]:
    """The largest of each over the ranks."""
    if trainer.world_size == 1:
        return list(events)
    largest = torch.tensor(events, dtype=torch.int64, device=trainer.strategy.root_device)
    distributed.all_reduce(largest, distributed.ReduceOp.MAX)
    return largest.tolist()
