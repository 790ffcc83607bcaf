"""Fitting a confidence and its threshold on held-out rows, and measuring what they achieve."""

from dataclasses import asdict, replace

import numpy as np
import torch
from scipy.special import expit
from scipy.stats import rankdata

from tensorcode.checks import Json
from tensorcode.errors import RunError
from tensorcode.lightning import metrics
from tensorcode.lightning.metrics import Metrics
from tensorcode.networks.batches import Array
from tensorcode.tools.confidence import Confidence

_USUAL_SLOPE = 1.5
_SMALLEST_SPREADS = (0.03, 0.5)
_UNKNOWN_ROWS_TO_WEIGH_BY = 30
_CURVE_POINTS = 20


def fitted_confidence(signals: Array, right: Array, unknown: Array) -> Confidence:
    """The odds tell near misses, and the similarity requests of no known kind.

    Mistakes alone would put all weight on the odds, so the two count alike unless there are
    unknown rows to weigh them by.
    """
    known = signals[~unknown].astype(np.float64)
    centre, spread = known.mean(0), np.maximum(known.std(0), _SMALLEST_SPREADS)
    mixes = np.eye(2) if unknown.sum() >= _UNKNOWN_ROWS_TO_WEIGH_BY else np.ones((2, 1))
    design = np.column_stack([(signals - centre) / spread @ mixes, np.ones(len(signals))])
    prior = np.append(np.full(mixes.shape[1], _USUAL_SLOPE / 2), 0)
    pull = np.append(np.ones(mixes.shape[1]), 1e-3)
    # As if one more row were right and one wrong, so that a perfect table is not certain.
    wanted = (right * len(right) + 1) / (len(right) + 2)
    found = np.zeros_like(prior)
    for _ in range(30):
        shares = expit(design @ found)
        slope = design.T @ (shares - wanted) + pull * (found - prior)
        curve = (design.T * (shares * (1 - shares))) @ design + np.diag(pull)
        found -= np.linalg.solve(curve, slope).clip(-1, 1)
    weights = mixes @ found[:-1].clip(0.05) / spread
    return Confidence(float(weights[0]), float(weights[1]), float(found[-1] - weights @ centre))


def with_threshold(judge: Confidence, signals: Array, right: Array, precision: float) -> Confidence:
    """The lowest at which answered rows bear the precision out, with a margin for their number."""
    values, hits, counts = _by_falling_confidence(confidence_of(judge, signals), right)
    least, _ = metrics.wilson_bounds(hits / counts, counts)
    if not (enough := np.flatnonzero(least >= precision)).size:
        raise RunError(
            f"no threshold can be shown to give abstain.precision={precision:g}: the "
            f"{len(right):,} held-out rows bear out {least.max():.3f} at most. Ask for less, or "
            "give more rows. Nothing was exported."
        )
    last = enough[-1]
    below = values[last + 1] if last + 1 < len(values) else values[last] * (1 - 1e-3)
    return replace(judge, threshold=float(values[last] + below) / 2)


def confidence_extras(judge: Confidence, signals: Array, right: Array, precision: float) -> Json:
    """What a tool stores. With a precision of 0 it gets no threshold."""
    if not precision:
        return {"confidence": asdict(judge)}
    judge = with_threshold(judge, signals, right, precision)
    return {"abstain_precision": precision, "confidence": asdict(judge)}


def confidence_of(judge: Confidence, signals: Array) -> Array:
    return judge(torch.from_numpy(signals)).numpy()


def _by_falling_confidence(confidence: Array, right: Array) -> tuple[Array, Array, Array]:
    """Each distinct value, with the right rows and all rows that reach it."""
    values, places, counts = np.unique(-confidence, return_inverse=True, return_counts=True)
    return -values.astype(float), np.bincount(places, right).cumsum(), counts.cumsum()


def _separation(confidence: Array, unknown: Array) -> float:
    known, others = int((~unknown).sum()), int(unknown.sum())
    ranks = rankdata(confidence)[~unknown].sum() - known * (known + 1) / 2
    return float(ranks / (known * others)) if known and others else 0.5


def abstention_metrics(judge: Confidence, signals: Array, right: Array, unknown: Array) -> Metrics:
    """An unknown row that is answered counts as wrong."""
    confidence, found = confidence_of(judge, signals), {}
    if judge.threshold:
        answered = confidence >= judge.threshold
        found["coverage"] = metrics.proportion(answered)
        if answered.any():
            found["precision"] = metrics.proportion(right[answered])
    if unknown.any():
        estimate = metrics.bootstrapped(_separation, confidence, unknown)
        found["unknown_auroc"] = metrics.within(estimate, 0, 1)
    return found


def abstention_facts(judge: Confidence, signals: Array, right: Array) -> Json:
    """The threshold, and the precision at each twentieth of coverage."""
    values, hits, counts = _by_falling_confidence(confidence_of(judge, signals), right)
    shares = np.arange(1, _CURVE_POINTS + 1) / _CURVE_POINTS
    curve = [
        {
            "threshold": float(values[at]),
            "coverage": float(counts[at] / len(right)),
            "precision": float(hits[at] / counts[at]),
        }
        for at in np.unique(np.searchsorted(counts, shares * len(right)).clip(max=len(counts) - 1))
    ]
    return {"threshold": judge.threshold or None, "curve": curve}
