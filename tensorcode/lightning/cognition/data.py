"""What the cognition job asks of its DataModule."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from tensorcode.checks import Json
from tensorcode.lightning.contract import Rows, ToolData
from tensorcode.networks.batches import Array
from tensorcode.text.answer_scores import answer_scores
from tensorcode.text.prompts import UNANSWERABLE


class QuestionData(ToolData, Protocol):
    def unrelated_evidence(self, split: str, row: int) -> list[Json]: ...


def reply_scores(data: QuestionData, rows: Rows, split: str, reply: str = "reply") -> Array:
    """Exact match and F1 [rows, 2]. None is an abstention, right where there is no answer."""
    texts = (row[reply] for row in rows["related"])
    pairs = zip(texts, data.records(split, rows["row"]), strict=True)
    return np.array([scores_of(text, record.target) for text, record in pairs])


def scores_of(reply: str | None, accepted: Sequence[str]) -> tuple[float, float]:
    if reply:
        return answer_scores(reply, accepted)
    return (1.0, 1.0) if UNANSWERABLE in accepted else (0.0, 0.0)
