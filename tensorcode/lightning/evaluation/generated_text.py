"""Metrics of written texts, for every tool that is judged by the words that it writes."""

from collections.abc import Iterable, Sequence

import numpy as np

from tensorcode.lightning.contract import LISTED_MISTAKES
from tensorcode.lightning.metrics import Metrics, mean, proportion, within
from tensorcode.networks.batches import Array
from tensorcode.text.answer_scores import answer_scores


def text_scores(texts: Iterable[str], accepted: Iterable[Sequence[str]]) -> Array:
    """Exact match and F1 [rows, 2]."""
    return np.array([answer_scores(*pair) for pair in zip(texts, accepted, strict=True)])


def text_metrics(scores: Array) -> Metrics:
    exact, f1 = scores.T
    return {"f1": within(mean(f1), 0, 1), "exact_match": proportion(exact)}


def worst_texts(scores: Array) -> Array:
    exact, f1 = scores.T
    wrong = np.flatnonzero(exact == 0)
    return wrong[np.argsort(f1[wrong], kind="stable")][:LISTED_MISTAKES]
