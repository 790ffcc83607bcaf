"""Cutting validation rows out of the training rows without leaking between them."""

import unicodedata
from collections.abc import Callable

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from tensorcode.networks.batches import Array, offsets_of

MAX_VALIDATION_ROWS = 5_000


class _Spelling(dict[int, int | None]):
    """For `str.translate`: drops punctuation and spaces."""

    def __missing__(self, code: int) -> int | None:
        is_dropped = unicodedata.category(chr(code))[0] in "PZ" or chr(code).isspace()
        return self.setdefault(code, None if is_dropped else code)


_SPELLING = _Spelling()
_ASCII_DROPPED = bytes(code for code in range(128) if _SPELLING[code] is None)
_ONLY_DIGITS = bytes(code if chr(code) in "0123456789" else 32 for code in range(256))


def bare_text(text: str) -> str:
    """Blind to letter case, spacing and punctuation, except where those part two numbers."""
    encoded = (text := text.casefold()).encode()
    if text.isascii():
        letters = encoded.translate(None, _ASCII_DROPPED)
    else:
        letters = text.translate(_SPELLING).encode()
    return b" ".join([letters, *encoded.translate(_ONLY_DIGITS).split()]).decode()


def spaced_text(text: object) -> str:
    """Blind to letter case and spacing."""
    return " ".join(str(text).casefold().split())


def as_one_text(inputs: object, of_text: Callable[[object], str] = str) -> str:
    """JSON data, blind to the order of keys."""
    if isinstance(inputs, dict):
        filled = [f"{key}={as_one_text(value, of_text)}" for key, value in inputs.items() if value]
        return "\0".join(sorted(filled))
    if isinstance(inputs, list):
        return "\1".join([as_one_text(item, of_text) for item in inputs])
    return of_text(inputs)


def validation_mask(
    duplicates: Array,
    groups: Array,
    strata: Array,
    fraction: float,
    seed: int,
    *,
    keep_strata: bool = True,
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

    def first_of(spare: Array) -> Array:
        return np.isin(cluster, spare[: np.searchsorted(np.cumsum(sizes[spare]), wanted) + 1])

    held_out = first_of(spare)
    if keep_strata and not np.isin(strata[held_out], strata[~held_out]).all():
        # A cluster has taken rows of other strata along. Each keeps the one whose turn comes last.
        place = np.full(len(sizes), len(spare))
        place[spare] = np.arange(len(spare))
        by_turn = np.argsort(-place[cluster], kind="stable")
        _, last = np.unique(strata[by_turn], return_index=True)
        held_out = first_of(spare[~np.isin(spare, cluster[by_turn[last]])])
    return held_out


def fold_numbers(duplicates: Array, groups: Array, strata: Array, count: int, seed: int) -> Array:
    """Each row's fold. Duplicates and groups stay together, and strata are dealt out in turn."""
    cluster = _clusters(duplicates, groups)
    _, first_row = np.unique(cluster, return_index=True)
    order = np.lexsort((np.random.default_rng(seed).random(len(first_row)), strata[first_row]))
    return np.asarray((order.argsort() % count)[cluster])


def why_none_is_spare(duplicates: Array, groups: Array, strata: Array) -> str:
    """Why `validation_mask` held nothing out, and what to do."""
    distinct = len(np.unique(duplicates))
    if distinct > 1 and len(np.unique(groups)) == 1:
        return (
            "has all its records in one group, so none can be set aside for validation. "
            "Give data.val=FILE, or ignore groups with data.columns.group=null."
        )
    if distinct > len(np.unique(groups)) and len(np.unique(strata)) > 1:
        return (
            "has no group that can be set aside for validation without taking all of a label. "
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
