"""Rankings that need no model, to stand beside a trained one."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from tensorcode.lightning.metrics import Metrics, mean, proportion, within
from tensorcode.networks.batches import Array
from tensorcode.text.vocabulary import words
from tensorcode.tools.ranking_inputs import Case, Target

_STOP_WORDS = frozenset(
    words(
        "a an and are as at be by can did do does for from had has have how i in is it its me my "
        "of on or that the their this to was were what when where which who why with you your"
    )
)


def right_candidates(target: Target) -> list[int]:
    """Those with the largest share; none for a label that training never saw."""
    least = max(target.values, default=0) - 1e-6
    return [index for index, share in zip(*target, strict=True) if share >= least and index >= 0]


def _content_words(text: str) -> set[str]:
    return {word for word in words(text.replace("_", " ")) if word.isalnum()} - _STOP_WORDS


def _expected_hit_and_rank(scores: Array, right: Sequence[int]) -> tuple[float, float]:
    """Accuracy and reciprocal rank when ties fall at random."""
    if not right:
        return 0.0, 0.0
    best = scores[right].max()
    above, tied = int((scores > best).sum()), int((scores == best).sum())
    places = np.arange(tied)
    chance_here = np.minimum((scores[right] == best).sum() / (tied - places), 1)
    first_here = chance_here * np.concatenate([[1], np.cumprod(1 - chance_here)[:-1]])
    return float(first_here[0]) * (above == 0), float((first_here / (above + places + 1)).sum())


def ranking_baselines(
    examples: Iterable[tuple[Case, Target]], times_right: Mapping[str, int]
) -> dict[str, Metrics]:
    """`times_right` counts how often each candidate text was right in training."""
    results: dict[str, list[tuple[float, float]]] = defaultdict(list)
    candidates = None
    for case, target in examples:
        if case.candidates is not candidates:  # the rows of a labelled table share one list
            candidates, holders = case.candidates, defaultdict(list)
            for index, candidate in enumerate(candidates):
                for word in _content_words(candidate["text"]):
                    holders[word].append(index)
            prior = np.array([times_right.get(candidate["text"], 0) for candidate in candidates])
        asked = _content_words(" ".join([case.task, *(source["text"] for source in case.evidence)]))
        shared = np.array([index for word in asked for index in holders.get(word, ())], np.int64)
        scores = {"chance": np.zeros(len(prior)), "majority": prior}
        scores["word_overlap"] = np.bincount(shared, minlength=len(prior))
        for name, values in scores.items():
            results[name].append(_expected_hit_and_rank(values, right_candidates(target)))
    if not times_right:
        del results["majority"]
    columns = {name: np.array(rows).T for name, rows in results.items()}
    return {
        name: {"accuracy": proportion(hits), "mrr": within(mean(ranks), 0, 1)}
        for name, (hits, ranks) in columns.items()
    }
