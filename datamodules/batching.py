"""Which rows go into which step. The plan depends on the seed and the epoch, never on the ranks."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from tensorcode.lightning.contract import Step
from tensorcode.networks.batches import Array

# Rows are sorted by length only within this many batches, so that batches still mix well.
BUCKET_BATCHES = 16


def shuffled_batches(costs: Array, size: int, seed: int, epoch: int) -> list[Array]:
    """Batches of rows of similar cost, in random order. Only the last can be short."""
    generator = np.random.default_rng([seed, epoch])
    rows = generator.permutation(len(costs))
    whole = len(rows) // size * size
    buckets = np.arange(whole) // (size * BUCKET_BATCHES)
    batches = rows[np.lexsort((costs[rows[:whole]], buckets))].reshape(-1, size)
    return [*generator.permutation(batches), *([rows[whole:]] if whole < len(rows) else [])]


def pieces(rows: Array, costs: Array, max_rows: int | None, max_cost: int) -> list[Array]:
    """A rank's rows in the fewest even pieces that respect both limits."""
    if not len(rows):
        return []
    count = max(-(-len(rows) // (max_rows or len(rows))), -(-int(costs[rows].sum()) // max_cost))
    return np.array_split(rows, min(count, len(rows))) if count > 1 else [rows]


class _Planned(Dataset[Step]):
    def __init__(self, plan: Sequence[Array], make_step: Callable[[Array], Step]) -> None:
        self.plan = plan
        self.make_step = make_step

    def __len__(self) -> int:
        return len(self.plan)

    def __getitem__(self, index: int) -> Step:
        return self.make_step(self.plan[index])


def _heed_only_the_parent(_: int) -> None:
    """Schedulers and Ctrl-C signal a job's every process, and a dying worker spoils its save."""
    stops = {signal.SIGTERM, signal.SIGINT}
    signal.pthread_sigmask(signal.SIG_BLOCK, stops)

    def wait() -> None:
        while signal.sigwaitinfo(stops).si_pid != os.getppid():
            pass
        os._exit(0)

    threading.Thread(target=wait, daemon=True).start()


class StepLoader:
    """Steps of a plan that is chosen anew for each pass. It keeps no position of its own."""

    def __init__(
        self,
        length: int,
        plan: Callable[[], Sequence[Array]],
        make_step: Callable[[Array], Step],
        workers: int,
    ) -> None:
        self.length = length
        self.plan = plan
        self.make_step = make_step
        self.workers = workers

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Step]:
        if not self.workers:
            yield from map(self.make_step, self.plan())
            return
        yield from DataLoader(
            _Planned(self.plan(), self.make_step),
            batch_size=None,
            num_workers=self.workers,
            worker_init_fn=_heed_only_the_parent if sys.platform == "linux" else None,
            generator=torch.Generator(),  # leaves the global random state alone
        )

    # Lightning resumes mid-epoch without a warning only if a loader has these two methods.
    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The position follows from the trainer's step."""
