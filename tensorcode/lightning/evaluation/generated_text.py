"""Metrics of written texts, for every tool that is judged by the words that it writes."""

from collections.abc import Iterable, Sequence

import numpy as np

from tensorcode.lightning.contract import LISTED_MISTAKES
from tensorcode.lightning.metrics import Metrics, mean, proportion, within
from tensorcode.networks.batches import Array
from tensorcode.text.answer_scores import answer_scores, written_scores


def text_scores(texts: Iterable[str], accepted: Iterable[Sequence[str]]) -> Array:
    """[rows, 4]: exact match and F1 as written, and then under SQuAD's normalisation."""
    pairs = zip(texts, accepted, strict=True)
    return np.array([written_scores(*pair) + answer_scores(*pair) for pair in pairs])


def text_metrics(scores: Array) -> Metrics:
    exact, f1, squad_exact, squad_f1 = scores.T
    return {
        "f1": within(mean(f1), 0, 1),
        "exact_match": proportion(exact),
        "squad_f1": within(mean(squad_f1), 0, 1),
        "squad_exact_match": proportion(squad_exact),
    }


def worst_texts(scores: Array) -> Array:
    exact, f1 = scores.T[:2]
    wrong = np.flatnonzero(exact == 0)
    return wrong[np.argsort(f1[wrong], kind="stable")][:LISTED_MISTAKES]
