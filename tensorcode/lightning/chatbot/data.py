"""What the chatbot job asks of its DataModule."""

from collections.abc import Iterator
from typing import Protocol

from tensorcode.checks import Json
from tensorcode.lightning.contract import Rows, ToolData
from tensorcode.lightning.evaluation.generated_text import text_scores
from tensorcode.networks.batches import Array


class ChatData(ToolData, Protocol):
    max_unknown_share: float

    def training_texts(self) -> Iterator[list[str]]:
        """The texts of each record."""

    def training_conversations(self) -> Iterator[list[Json]]: ...

    def training_replies(self) -> Iterator[str]: ...


def reply_scores(data: ChatData, rows: Rows, split: str) -> Array:
    """The `text_scores` of what was written."""
    return text_scores(rows["text"], (r.target for r in data.records(split, rows["row"])))
