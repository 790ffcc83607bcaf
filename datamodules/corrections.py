"""Training data from several paths, in which a later answer replaces an earlier one."""

import json
from collections import defaultdict
from dataclasses import replace

import numpy as np

from tensorcode.networks.batches import Array

from .record_store import RecordSet


def path_numbers(whole: RecordSet) -> Array:
    """Which path each row came from."""
    sizes = [plan.records for plan in whole.plans]
    return np.asarray(np.repeat(np.arange(len(sizes)), sizes)[whole.rows])


def without_overridden(whole: RecordSet) -> RecordSet:
    """Rows of one table may disagree, as annotators do. Experiences count one after another."""
    paths = path_numbers(whole)
    is_experience = np.array([plan.layout == "experiences" for plan in whole.plans])[paths]
    times = np.cumsum(is_experience | (np.diff(paths, prepend=-1) > 0))
    if times[0] == times[-1]:
        return whole
    _, texts = np.unique(whole.keys("duplicate"), return_inverse=True)
    latest = np.zeros(texts.max() + 1, times.dtype)
    np.maximum.at(latest, texts, times)
    is_earlier = times < latest[texts]
    contested = np.flatnonzero(np.isin(texts, texts[is_earlier]))[::-1]
    answers, kept = defaultdict(set), np.ones(len(whole), bool)
    for row, record in zip(contested, whole.at(contested), strict=True):
        answer = json.dumps(record.target, sort_keys=True)
        if not is_earlier[row]:
            answers[texts[row]].add(answer)
        elif answers[texts[row]] != {"null"} and answer not in answers[texts[row]]:
            kept[row] = False
            whole.plans[paths[row]].leave_out("that later feedback corrects", record.place)
    return replace(whole, rows=whole.rows[kept])
