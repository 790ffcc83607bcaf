"""SIGTERM and Ctrl-C during training only set a flag, which the ranks read between steps."""

import signal
import threading
from typing import Any

import torch
from lightning.pytorch import Trainer
from torch import distributed


class StopSignals:
    """Takes the place of Lightning's handlers, which exit with status 0 and save nothing."""

    def __init__(self, trainer: Trainer) -> None:
        self.received = 0
        self._previous: dict[int, Any] = {}
        # Messages between hosts, unlike those between GPUs, do not wait for queued work.
        self._hosts = distributed.new_group(backend="gloo") if trainer.world_size > 1 else None
        internals: Any = trainer
        internals._signal_connector.register_signal_handlers = lambda: None
        internals.fit_loop.epoch_loop._broadcast_sigterm_tensor = lambda: None

    def listen(self) -> None:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGINT):
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._previous[number] = signal.signal(number, self._note)

    def _note(self, number: int, _: object) -> None:
        if number == self.received == signal.SIGINT:  # a second Ctrl-C does not wait
            raise SystemExit(128 + number)
        self.received = number

    def restore(self) -> None:
        while self._previous:
            signal.signal(*self._previous.popitem())

    def agreed(self, save_is_due: bool) -> tuple[int, bool]:
        """The signal that any rank has received, or 0, and whether any wants to save."""
        if self._hosts is None:
            return self.received, save_is_due
        events = torch.tensor([self.received, save_is_due])
        distributed.all_reduce(events, distributed.ReduceOp.MAX, self._hosts)
        return int(events[0]), bool(events[1])
