"""Metrics from per-row arrays, each with a 95% interval."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from tensorcode.networks.batches import Array
from tensorcode.training.calibration import expected_calibration_error

_Z = 1.959964
_BOOTSTRAP_DRAWS = 4_000_000


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


Metrics = dict[str, Estimate]


def values_of(metrics: Metrics) -> dict[str, float]:
    return {name: estimate.value for name, estimate in metrics.items()}


def proportion(hits: Array) -> Estimate:
    """Wilson's interval for values in [0, 1]. It stays honest at 0%, at 100% and on few rows."""
    n, share = len(hits), float(np.mean(hits, dtype=np.float64))
    low, high = map(float, wilson_bounds(share, n))
    return Estimate(share, min(max(low, 0.0), share), max(min(high, 1.0), share))


def wilson_bounds(share: Any, n: Any) -> tuple[Any, Any]:
    centre = (share + _Z**2 / (2 * n)) / (1 + _Z**2 / n)
    half = _Z * (share * (1 - share) / n + _Z**2 / (4 * n * n)) ** 0.5 / (1 + _Z**2 / n)
    return centre - half, centre + half


def mean(totals: Array, counts: Array | None = None) -> Estimate:
    """Σ totals / Σ counts with Student's interval, taking rows as the independent units."""
    totals = np.asarray(totals, np.float64)
    counts = np.ones(len(totals)) if counts is None else np.asarray(counts, np.float64)
    value, n = float(totals.sum() / counts.sum()), len(totals)
    if n < 2:
        return Estimate(value, value, value)
    error = np.std(totals - value * counts, ddof=1) / counts.mean() / n**0.5
    half = float(stdtrit(n - 1, 0.975) * error)
    return Estimate(value, value - half, value + half)


def within(estimate: Estimate, low: float = 0.0, high: float = np.inf) -> Estimate:
    """Keep an interval inside the range that its metric can take."""
    return Estimate(estimate.value, max(estimate.low, low), min(estimate.high, high))


def root(estimate: Estimate) -> Estimate:
    return Estimate(*(max(part, 0.0) ** 0.5 for part in estimate))


def bootstrapped(statistic: Callable[..., float], *columns: Array) -> Estimate:
    """For statistics that are not means: the spread over seeded resamples of the rows."""
    n, generator = len(columns[0]), np.random.default_rng(0)
    value = float(statistic(*columns))
    resamples = (generator.integers(n, size=n) for _ in range(_resample_count(n)))
    spread = np.std([statistic(*(column[rows] for column in columns)) for rows in resamples])
    return Estimate(value, value - _Z * float(spread), value + _Z * float(spread))


def _resample_count(rows: int) -> int:
    return int(np.clip(_BOOTSTRAP_DRAWS // rows, 30, 100))


def calibration_error(confidence: Array, correct: Array) -> Estimate:
    return within(bootstrapped(expected_calibration_error, confidence, correct), 0, 1)
