"""What the cognition job asks of its DataModule."""

from typing import Protocol

import numpy as np

from tensorcode.checks import Json
from tensorcode.lightning.contract import Rows, ToolData
from tensorcode.networks.batches import Array
from tensorcode.text.answer_scores import answer_scores


class QuestionData(ToolData, Protocol):
    def unrelated_evidence(self, split: str, row: int) -> list[Json]: ...


def reply_scores(data: QuestionData, rows: Rows, split: str, reply: str = "reply") -> Array:
    """Exact match and F1 [rows, 2]; None is an abstention."""
    texts = (row[reply] for row in rows["related"])
    pairs = zip(texts, data.records(split, rows["row"]), strict=True)
    return np.array([answer_scores(t, r.target) if t else (0.0, 0.0) for t, r in pairs])
