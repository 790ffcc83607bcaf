"""What the ranker jobs ask of their DataModules."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, Protocol

from tensorcode.lightning.contract import Example, ToolData
from tensorcode.networks.batches import Array, Batch, Padding, Ragged
from tensorcode.tools.ranking_inputs import Case, Target


class RankingData(ToolData, Protocol):
    def vocabulary(self, first_texts: list[str], size: int) -> list[str]: ...

    def cases(self, split: str, rows: Any = None) -> Iterator[tuple[Example, Case]]: ...

    def target_of(self, record: Any, case: Case) -> Target: ...


class FeedbackData(RankingData, Protocol):
    is_pooled: bool
    token_deletion: float | None
    learns_validation_from: int | None

    @property
    def label_counts(self) -> Counter[str]:
        """Training rows by label, for a labelled table; empty for records."""

    @property
    def may_pool(self) -> bool: ...

    def pool(self) -> None: ...

    def training_folds(self, count: int) -> Array: ...

    def new_feedback(self) -> Array: ...

    def is_table(self, split: str) -> bool: ...

    def has_several_labels(self, split: str) -> bool: ...

    def context_tokens(self, split: str) -> Ragged: ...

    def targets(self, split: str, rows: Array) -> Batch: ...

    def collate(self, split: str, rows: Array, padding: Padding) -> Batch: ...


class OutcomeData(RankingData, Protocol):
    def outcomes(self, split: str) -> Array: ...
