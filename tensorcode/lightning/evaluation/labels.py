"""Results label by label, for tables with one label a row and with several."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from torch import Tensor, nn

from tensorcode.checks import Json
from tensorcode.lightning import metrics
from tensorcode.lightning.contract import Rows
from tensorcode.lightning.evaluation.choices import choice_metrics
from tensorcode.lightning.metrics import Metrics
from tensorcode.networks.batches import Array, Batch

_THRESHOLDS_TRIED = 60
_ROWS_FOR_OWN_THRESHOLD = 50
_RECORDED_CONFUSIONS = 1_000


def label_counts(chosen: Array, wanted: Array) -> Array:
    """[3, labels] from two masks [rows, labels]: the rows that are right, chosen and wanted."""
    return np.stack([(chosen & wanted).sum(0), chosen.sum(0), wanted.sum(0)])


def _counts_of_choices(choice: Array, truth: Array, size: int = 0) -> Array:
    """Labels that training never saw, whose `truth` is -1, count as one more after the others."""
    size = size or max(choice.max(), truth.max()) + 1
    columns = choice[choice == truth], choice, np.where(truth < 0, size, truth)
    return np.stack([np.bincount(column, minlength=size + 1) for column in columns])


def _f1(counts: Array) -> Array:
    return np.asarray(2 * counts[0] / np.maximum(counts[1] + counts[2], 1))


def f1_scores(counts: Array) -> tuple[float, float]:
    """Micro and macro; the latter over the labels that are chosen or wanted at least once."""
    met = counts[1] + counts[2] > 0
    return float(_f1(counts.sum(1))), float(_f1(counts)[met].sum() / max(met.sum(), 1))


def macro_f1(rows: Rows) -> Metrics:
    def statistic(choice: Array, truth: Array) -> float:
        return f1_scores(_counts_of_choices(choice, truth))[1]

    estimate = metrics.bootstrapped(statistic, rows["choice"], rows["truth"])
    return {"macro_f1": metrics.within(estimate, 0, 1)}


def one_label_metrics(rows: Rows) -> Metrics:
    found = choice_metrics(rows)
    return {"accuracy": found["accuracy"]} | macro_f1(rows) | found


def selection_score(values: Mapping[str, float], monitor: str, rows: int, is_start: bool) -> float:
    """Labels count beside rows, and a step has to beat a fitted start by more than luck would."""
    score = (values[monitor] + values.get("macro_f1", values[monitor])) / 2
    return float(score + (0.1 / rows**0.5 if is_start else 0))


def wanted_labels(scores: Tensor, batch: Batch) -> Tensor:
    """[B, labels] of ones and zeros."""
    zeros = scores.new_zeros(scores.shape, dtype=batch["weight"].dtype)
    return zeros.scatter_add(1, batch["target_index"], batch["target_mask"].to(zeros.dtype))


def yes_or_no_losses(scores: Tensor, batch: Batch) -> Tensor:
    wanted = wanted_labels(scores, batch)
    losses = nn.functional.binary_cross_entropy_with_logits(
        scores.float(), wanted, reduction="none"
    )
    return losses.sum(1)


def several_label_metrics(rows: Rows) -> Metrics:
    """`unseen` counts a row's labels that training never saw, which are misses."""
    chosen, wanted = rows["selected"], rows["wanted"]
    right, sizes = (chosen & wanted).sum(1), chosen.sum(1) + wanted.sum(1) + rows["unseen"]
    macro = metrics.bootstrapped(lambda *both: f1_scores(label_counts(*both))[1], chosen, wanted)
    return {
        "micro_f1": metrics.within(metrics.mean(2 * right, sizes.clip(1e-9)), 0, 1),
        "macro_f1": metrics.within(macro, 0, 1),
    }


def _candidates(scores: Array, wanted: Array) -> Array:
    """Thresholds that select from a fifth to five times as many labels as are wanted."""
    shares = np.geomspace(0.2, 5, _THRESHOLDS_TRIED) * max(wanted.mean(), 0.5 / wanted.size)
    ordered = np.sort(scores, axis=None)[::-1]
    places = np.unique(np.rint(shares * scores.size).clip(1, max(scores.size - 1, 1)).astype(int))
    return np.asarray((ordered[places - 1] + ordered[places.clip(max=scores.size - 1)]) / 2)


def best_common_threshold(scores: Array, wanted: Array) -> float:
    def quality(threshold: float) -> float:
        return sum(f1_scores(label_counts(scores >= threshold, wanted)))

    return float(max(_candidates(scores, wanted), key=quality))


def best_thresholds(scores: Array, wanted: Array) -> Array:
    """Each label moves from the common threshold towards its own as far as its rows bear out."""
    common, rows = best_common_threshold(scores, wanted), wanted.sum(0)
    own = [
        best_common_threshold(scores[:, [label]], wanted[:, [label]]) if count else common
        for label, count in enumerate(rows)
    ]
    return np.asarray(common + (np.array(own) - common) * rows / (rows + _ROWS_FOR_OWN_THRESHOLD))


def label_facts(rows: Rows, names: Sequence[str]) -> Json:
    """For the record: each label's figures and, with one label a row, the commonest mix-ups."""
    if "selected" in rows:
        counts, mixed = label_counts(rows["selected"], rows["wanted"]), Counter[tuple[int, int]]()
    else:
        counts = _counts_of_choices(rows["choice"], rows["truth"], len(names))
        pairs = zip(rows["truth"].tolist(), rows["choice"].tolist(), strict=True)
        mixed = Counter((truth, choice) for truth, choice in pairs if 0 <= truth != choice)
    figures = {
        name: {
            "precision": right / chosen if chosen else None,
            "recall": right / wanted if wanted else None,
            "f1": f1,
            "rows": wanted,
        }
        for name, (right, chosen, wanted), f1 in zip(
            names, counts.T.tolist(), _f1(counts).tolist(), strict=False
        )
    }
    confusions = [
        {"label": names[truth], "selected": names[choice], "rows": count}
        for (truth, choice), count in mixed.most_common(_RECORDED_CONFUSIONS)
    ]
    return {"by_label": figures, "confusions": confusions}
