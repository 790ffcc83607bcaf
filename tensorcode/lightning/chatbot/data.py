"""What the chatbot job asks of its DataModule."""

from collections.abc import Iterator
from typing import Protocol

from tensorcode.lightning.contract import Rows, ToolData
from tensorcode.lightning.evaluation.generated_text import text_scores
from tensorcode.networks.batches import Array


class ChatData(ToolData, Protocol):
    def training_texts(self) -> Iterator[str]: ...

    def training_replies(self) -> Iterator[str]: ...


def reply_scores(data: ChatData, rows: Rows, split: str) -> Array:
    """Exact match and F1 [rows, 2] of what was written."""
    return text_scores(rows["text"], (r.target for r in data.records(split, rows["row"])))
