"""`tensorcode inspect`: how the data is read and what is in it, without loading a model."""

import json
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
from omegaconf import DictConfig

from ..configuration.settings import resolved
from ..configuration.targets import build

_MEASURED_ROWS = 20_000
_LISTED = 10
_NOT_TEXT = ("id", "source_id", "role")


def run(config: DictConfig) -> None:
    data = build(resolved(config)["data"], "data")
    data.load_records()
    for split in data.splits:
        records = data.record_sets[split]
        origin = records.label if split in data.sources else "cut from train"
        print(f"{split}: {len(records):,} records, {origin}")
        for name, text in (
            *(_reading(records) if split in data.sources else ()),
            *_labels(data.strata(split), data.not_in_train(split)),
            *_lengths(records),
            *_repeats(records),
        ):
            print(f"  {name:<12} {text}")
        print()
    for line in _overlaps({split: data.record_sets[split] for split in data.splits}):
        print(line)


def _listed(items: Iterable[str]) -> str:
    items = list(items)
    return ", ".join(items[:_LISTED]) + (", ..." if len(items) > _LISTED else "")


def _shown(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= 200 else f"{text[:200]}..."


def _reading(records: Any) -> Iterator[tuple[str, str]]:
    for plan in records.plans:
        if len(records.plans) > 1:
            yield "from", f"{plan.label}: {plan.records:,} records"
        yield from plan.lines()
    (first,) = replace(records, rows=np.arange(1))  # of the file, wherever the cut has put it
    yield "first", first.place
    for name, value in (*first.inputs.items(), ("target", first.target)):
        yield "", f"{name} = {_shown(value)}"


def _labels(counts: Counter[str], unseen: Counter[str]) -> Iterator[tuple[str, str]]:
    if not counts:
        return
    ranked = [f"{label!r:.60} {count:,}" for label, count in counts.most_common()]
    if len(ranked) > _LISTED:
        ranked[_LISTED // 2 : -_LISTED // 2 + 1] = ["..."]
    yield "labels", f"{len(counts):,}: {', '.join(ranked)}"
    if unseen:
        yield "not in train", _listed(f"{label!r:.60}" for label in unseen)
    spellings = defaultdict(list)
    for label in counts:
        letters = re.sub(r"[\s_.-]", "", unicodedata.normalize("NFKC", label)).casefold()
        spellings[letters].append(f"{label!r:.60}")
    if alike := [" and ".join(twins) for twins in spellings.values() if len(twins) > 1]:
        yield "look alike", _listed(alike)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _texts([item for key, item in value.items() if key not in _NOT_TEXT])
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item)


def _spread(values: list[int]) -> str:
    if min(values) == max(values):
        return f"{values[0]:,}"
    return f"{min(values):,} to {max(values):,} (median {np.median(values):,.0f})"


def _lengths(records: Any) -> Iterator[tuple[str, str]]:
    """Words a text and items a list, in evenly spaced records, and how many have each field."""
    rows = range(0, len(records), -(-len(records) // _MEASURED_ROWS))
    having: Counter[str] = Counter()
    for fields, count in records.counts("fields", lambda record: record.filled()).items():
        having.update(dict.fromkeys(fields.split(), count))
    _, examples = np.unique(records.keys("fields"), return_index=True)
    words: dict[str, list[int]] = defaultdict(list)
    items: dict[str, list[int]] = defaultdict(list)
    for record in records.at(np.union1d(rows, examples)):
        for field, value in record.inputs.items():
            words[field] += [len(text.split()) for text in _texts(value)]
            if isinstance(value, list) and value:
                items[field].append(len(value))
    sampled = " (lengths from a sample)" if len(rows) < len(records) else ""
    for field, counts in words.items():
        if counts:
            listed = f"{_spread(items[field])} items of " if field in items else ""
            some = f", in {having[field]:,} of {len(records):,} records"
            some *= having[field] < len(records)
            yield field, f"{listed}{_spread(counts)} words{some}{sampled}"


def _repeats(records: Any) -> Iterator[tuple[str, str]]:
    keys = records.keys("duplicate")
    _, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
    repeats = np.flatnonzero(firsts[inverse] != np.arange(len(keys)))
    pairs = zip(records.at(repeats), records.at(firsts[inverse[repeats]]), strict=True)
    conflicts = [later.place for later, earlier in pairs if later.target != earlier.target]
    note = f"; {len(conflicts):,} with another target, as at {conflicts[0]}" if conflicts else ""
    yield "duplicates", f"{len(repeats):,}{note}"


def _overlaps(sets: Mapping[str, Any]) -> Iterator[str]:
    for earlier, later in combinations(sets, 2):
        same, grouped = (
            np.isin(sets[later].keys(kind), sets[earlier].keys(kind))
            for kind in ("duplicate", "group")
        )
        line = f"overlap: {same.sum():,} of {len(same):,} {later} records occur in {earlier}"
        if same.any():
            line += f", as at {next(sets[later].at([same.argmax()])).place}"
        if related := (grouped & ~same).sum():
            line += f"; {related:,} more share a group with it"
        yield line
