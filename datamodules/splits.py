"""Cutting validation rows out of the training rows without leaking between them."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from tensorcode.networks.batches import Array, offsets_of

MAX_VALIDATION_ROWS = 5_000


def normalised(inputs: object) -> str:
    """JSON data as one string, blind to letter case, spacing and the order of keys."""
    if isinstance(inputs, dict):
        return "\x1e".join(
            f"{key}={normalised(inputs[key])}" for key in sorted(inputs) if inputs[key]
        )
    if isinstance(inputs, list):
        return "\x1f".join(map(normalised, inputs))
    return " ".join(str(inputs).casefold().split())


def validation_mask(
    duplicates: Array, groups: Array, strata: Array, fraction: float, seed: int
) -> Array:
    """True for the rows to hold out. Each argument has one key a row.

    Rows that share a duplicate key or a group stay together. Each stratum gives up its share of
    rows and never its last ones.
    """
    cluster = _clusters(duplicates, groups)
    _, first_row, sizes = np.unique(cluster, return_index=True, return_counts=True)
    _, stratum, counts = np.unique(strata[first_row], return_inverse=True, return_counts=True)
    generator = np.random.default_rng(seed)
    order = np.lexsort((generator.random(len(sizes)), stratum))
    rank = np.empty(len(sizes))
    rank[order] = np.arange(len(sizes)) - offsets_of(counts)[stratum[order]]
    turn = (rank + generator.random(len(counts))[stratum]) / counts[stratum]
    # A cluster that holds most of the data has to stay in training.
    spare = np.flatnonzero((rank < counts[stratum] - 1) & (sizes <= len(cluster) / 2))
    spare = spare[np.argsort(turn[spare])]
    wanted = min(max(round(fraction * len(cluster)), 1), MAX_VALIDATION_ROWS)
    return np.isin(cluster, spare[: np.searchsorted(np.cumsum(sizes[spare]), wanted) + 1])


def why_none_is_spare(duplicates: Array, groups: Array, strata: Array) -> str:
    """Why `validation_mask` held nothing out, and what to do."""
    distinct = len(np.unique(duplicates))
    if distinct > 1 and len(np.unique(groups)) == 1:
        return (
            "has all its records in one group, so none can be set aside for validation. "
            "Give data.val=FILE, or ignore groups with data.columns.group=null."
        )
    if distinct > 2 and len(np.unique(strata)) >= distinct:
        return (
            "has no label with two distinct records, so none can be set aside for validation. "
            "Name the column of labels with data.columns.target=COLUMN, or give data.val=FILE."
        )
    return (
        f"has too few distinct records ({distinct:,}) to set any aside for validation. "
        "Add more, or give data.val=FILE."
    )


def _clusters(*keys: Array) -> Array:
    rows = np.arange(len(keys[0]))
    firsts = []
    for key in keys:
        _, first, inverse = np.unique(key, return_index=True, return_inverse=True)
        firsts.append(first[inverse])
    ends = (np.tile(rows, len(keys)), np.concatenate(firsts))
    links = coo_array((np.ones(len(ends[0]), bool), ends), shape=(len(rows), len(rows)))
    clusters: Array = connected_components(links, directed=False)[1]
    return clusters
