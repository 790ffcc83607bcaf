"""The half of every DataModule that faces Lightning: encoded rows as steps for each rank."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
from lightning.pytorch import LightningDataModule

from tensorcode import checks
from tensorcode.errors import InputError
from tensorcode.lightning.contract import Records, Step
from tensorcode.networks.batches import EXACT, Array, Batch, Padding, sorted_batches

from .batching import StepLoader, pieces, shuffled_batches
from .record import Record
from .record_store import chunks


class StepDataModule(LightningDataModule):
    #: The summed cost (usually tokens) past which a batch is run in pieces.
    max_cost: int = 16_384
    #: Records an evaluation batch, unless their cost is reached first.
    evaluation_rows: int = 256

    def __init__(
        self, batch_size: int, micro_batch_size: int | None, num_workers: int, seed: int
    ) -> None:
        super().__init__()
        self.batch_size = checks.integer(batch_size, "batch_size")
        self.micro_batch_size = micro_batch_size
        if micro_batch_size is not None:
            checks.integer(micro_batch_size, "micro_batch_size")
        self.num_workers = checks.integer(num_workers, "data.num_workers", minimum=0)
        self.seed = checks.integer(seed, "seed", minimum=0)

    def __deepcopy__(self, _: object) -> Self:
        return self  # weight averaging copies a module, and has no use for a copy of its data

    @property
    def splits(self) -> list[str]:
        raise NotImplementedError

    def records(self, split: str, rows: Iterable[int] | None = None) -> Iterator[Record]:
        raise NotImplementedError

    def costs(self, split: str) -> Array:
        raise NotImplementedError

    def collate(self, split: str, rows: Array, padding: Padding) -> Batch:
        raise NotImplementedError

    # What a tool's DataModule may change.

    def plan_epoch(self, epoch: int) -> Sequence[Array]:
        """The rows of each step, over all ranks."""
        return shuffled_batches(self.costs("train"), self.batch_size, self.seed, epoch)

    def steps_per_epoch(self) -> int:
        return -(-len(self.costs("train")) // self.batch_size)

    def training_step(self, rank: int, ranks: int, padding: Padding, rows: Array) -> Step:
        own = rows[rank::ranks]
        parts = pieces(own, self.costs("train"), self.micro_batch_size, self.max_cost)
        return Step([self.collate("train", part, padding) for part in parts], own, len(rows))

    # The shared machinery.

    def spare_batch(self) -> Batch:
        """Work for a rank that has no rows but must keep in step with the others."""
        return self.training_step(0, 1, EXACT, self.plan_epoch(0)[0][:1]).batches[0]

    def train_dataloader(self) -> StepLoader:
        assert self.trainer is not None
        trainer = self.trainer
        padding = Padding(static=getattr(trainer.strategy, "replays_graphs", False))
        step = partial(self.training_step, trainer.global_rank, trainer.world_size, padding)
        return StepLoader(self.steps_per_epoch(), self._rest_of_epoch, step, self.num_workers)

    def _rest_of_epoch(self) -> Sequence[Array]:
        trainer: Any = self.trainer
        window = trainer.accumulate_grad_batches
        epoch, done = divmod(trainer.global_step, -(-int(trainer.num_training_batches) // window))
        return self.plan_epoch(0 if trainer.overfit_batches else epoch)[done * window :]

    def evaluation_steps(self, split: str, rank: int = 0, ranks: int = 1) -> StepLoader:
        """Each row once. Every rank gets as many steps, the last of which may be empty."""
        if split not in self.splits:
            raise InputError(f"the data has no {split} split; give one as `{split}`")
        most = min(self.evaluation_rows, 4 * (self.micro_batch_size or self.evaluation_rows))
        batches = sorted_batches(self.costs(split), most, self.max_cost)
        batches += [np.zeros(0, np.int64)] * (-len(batches) % ranks)
        own = batches[rank::ranks]
        step = partial(self._evaluation_step, split)
        return StepLoader(len(own), own.copy, step, self.num_workers)

    def _evaluation_step(self, split: str, rows: Array) -> Step:
        return Step([self.collate(split, rows, EXACT)] if len(rows) else [], rows, len(rows))

    def val_dataloader(self) -> StepLoader:
        assert self.trainer is not None
        return self.evaluation_steps("val", self.trainer.global_rank, self.trainer.world_size)

    def test_dataloader(self) -> StepLoader:
        assert self.trainer is not None
        return self.evaluation_steps("test", self.trainer.global_rank, self.trainer.world_size)

    def predict_dataloader(self) -> Iterator[Records]:
        """The test records in order, or else those of validation. Every rank gets them all."""
        return map(Records, chunks(self.records(self.splits[-1]), self.evaluation_rows))
