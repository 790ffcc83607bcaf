"""Whether one model beats another on the same rows. `ablate`, `compare` and retraining share it."""

import math

import numpy as np
from numpy.typing import NDArray

from tensorcode.checks import Json
from tensorcode.lightning.evaluation.higher_is_better import oriented
from tensorcode.lightning.metrics import mean

Values = NDArray[np.float64]
BETTER, WORSE, UNCLEAR = "better", "worse", "no clear difference"
# Fewer differences than this could all fall one way by chance more than once in forty.
_FEWEST_DIFFERENCES = 6


def paired_interval(*samples: Values) -> tuple[float, float] | None:
    """95% bounds on the mean difference. Each sample holds the differences over one source of luck.

    Seeds alone would call any steady gap real, even that of one row; rows alone would leave out
    the luck of training. Their Student intervals are added in quadrature (Banerjee's rule), which
    errs on the wide side, where Welch's falls short with three seeds.
    """
    if len(samples[0]) < 2:
        return None
    estimates = list(map(mean, samples))
    centre, half = estimates[0].value, math.hypot(*(one.high - one.value for one in estimates))
    # Runs that agree on every row do not show that they always would.
    return (centre - half, centre + half) if centre or half else None


def verdict(metric: str, interval: tuple[float, float] | None) -> str:
    if interval is None or interval[0] <= 0 <= interval[1]:
        return UNCLEAR
    return BETTER if oriented(metric, interval[0]) > 0 else WORSE


def gains(metric: str, before: Values, after: Values) -> Values:
    """One a row: above 0 where it got better, and NaN where a row is not scored."""
    changes = np.asarray(after, np.float64) - np.asarray(before, np.float64)
    is_noise = np.isclose(after, before, rtol=1e-5, atol=1e-9)
    return np.asarray(np.where(is_noise, 0, changes) * oriented(metric, 1))


def paired_change(metric: str, before: Values, after: Values) -> Json:
    found = gains(metric, before, after)
    found = found[~np.isnan(found)]
    differences = found * oriented(metric, 1)
    interval = paired_interval(differences)
    is_enough = np.count_nonzero(found) >= _FEWEST_DIFFERENCES
    return {
        "rows": len(found),
        "difference": float(differences.mean()) + 0.0,
        "interval": interval and list(interval),
        "fixed": int((found > 0).sum()),
        "broken": int((found < 0).sum()),
        "verdict": verdict(metric, interval if is_enough else None),
    }
