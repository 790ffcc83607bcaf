"""What the retrieval job asks of its DataModule."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from tensorcode.lightning.contract import ToolData
from tensorcode.networks.batches import Array, Ragged


class Corpus(Protocol):
    @property
    def tokens(self) -> Ragged: ...

    def __len__(self) -> int: ...

    def text(self, index: int) -> str: ...


class Judgements(Protocol):
    """The queries of a split."""

    tokens: Ragged
    distinct_rows: Array  # one for each query, which several records may repeat

    @property
    def corpus(self) -> Corpus: ...


class RetrievalData(ToolData, Protocol):
    #: Mined negatives [training rows, n], with -1 where there are fewer.
    mined: Array | None

    @property
    def judgements(self) -> Mapping[str, Judgements]: ...

    def plan_epoch(self, epoch: int) -> Sequence[Array]: ...

    def negatives_per_query(self) -> float: ...
