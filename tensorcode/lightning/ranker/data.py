"""What the ranker jobs ask of their DataModules."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, Protocol

from tensorcode.lightning.contract import Example, ToolData
from tensorcode.networks.batches import Array
from tensorcode.tools.ranking_inputs import Case, Target


class RankingData(ToolData, Protocol):
    def vocabulary(self, first_texts: list[str], size: int) -> list[str]: ...

    def cases(self, split: str, rows: Any = None) -> Iterator[tuple[Example, Case]]: ...

    def target_of(self, record: Any, case: Case) -> Target: ...


class FeedbackData(RankingData, Protocol):
    @property
    def label_counts(self) -> Counter[str]:
        """Training rows by label, for a labelled table; empty for records."""


class OutcomeData(RankingData, Protocol):
    def outcomes(self, split: str) -> Array: ...
