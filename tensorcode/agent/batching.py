"""Batches of token sequences, for training loops of your own."""

from collections.abc import Iterable, Iterator, Sequence

from torch import Tensor

from tensorcode import checks
from tensorcode.agent.generation import random_source
from tensorcode.agent.tokenizer import PAD
from tensorcode.networks.batches import Ragged


class AgentDataLoader:
    """`batches()` gives lists of sequences; iterating gives them as tensors, padded with PAD."""

    def __init__(self, sequences: Iterable[Sequence[int]], batch_size: int) -> None:
        self.batch_size = checks.integer(batch_size, "batch_size")
        self.sequences = [
            checks.items(ids, f"sequences[{row}]", minimum=1) for row, ids in enumerate(sequences)
        ]

    def __len__(self) -> int:
        return -(-len(self.sequences) // self.batch_size)

    def __iter__(self) -> Iterator[Tensor]:
        return (Ragged.of(batch).padded(fill=PAD)[0] for batch in self.batches())

    def shuffle(self, seed: int | None = None) -> None:
        random_source(seed).shuffle(self.sequences)

    def batches(self) -> list[list[list[int]]]:
        """The last one may be short."""
        starts = range(0, len(self.sequences), self.batch_size)
        return [self.sequences[start : start + self.batch_size] for start in starts]
