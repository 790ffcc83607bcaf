"""Stand-ins for the rows that a classifier was trained on, made from its labels' centres."""

import numpy as np
from scipy import sparse

from tensorcode.lightning.classifier.examples import Examples, Linear, unit
from tensorcode.networks.batches import Array

_ROWS_A_LABEL = 40
_MOST_ROWS = 20_000
_FROM_OTHER_LABELS = 0.5


def remembered_rows(
    centres: Array, earlier: Linear, length: float, weight: float, seed: int
) -> Examples:
    """Rows spread around each centre as its own were, with the earlier model's answers.

    `earlier` gives labels that are new no chance. The rows weigh `weight` in all.
    """
    generator, count = np.random.default_rng(seed), len(centres)
    owners = np.repeat(np.arange(count), max(min(_ROWS_A_LABEL, _MOST_ROWS // count), 1))
    # Texts vary most where labels differ, so part of the noise comes from the other centres.
    mixed = generator.standard_normal((len(owners), count), "f") @ (centres - centres.mean(0))
    even = generator.standard_normal(mixed.shape, "f")
    noise = unit(_FROM_OTHER_LABELS * unit(mixed) + (1 - _FROM_OTHER_LABELS) * unit(even))
    spreads = np.sqrt(np.clip(1 - np.square(centres).sum(1), 0.1, 1))
    rows = (unit(centres[owners] + noise * spreads[owners, None]) * length).astype("f")
    scores = earlier.scores(rows)
    shares = np.exp(scores - scores.max(1, keepdims=True))
    shares[shares < 1e-3] = 0
    answers = sparse.csr_array(shares / shares.sum(1, keepdims=True))
    return Examples(rows, answers, np.full(len(rows), weight / len(rows), "f"))
