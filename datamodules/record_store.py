"""Checked records on disk, so that a file is parsed once and never held in memory."""

import json
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TypeVar

import numpy as np
import xxhash

from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.networks.batches import Array

from .reading.plan import Plan
from .record import Record
from .tables import Table, TableWriter, text_column

Item = TypeVar("Item")
TABLE = "records.arrow"
_LISTED_SOURCES = 20
_decode = json.JSONDecoder().raw_decode


def chunks(items: Iterable[Item], size: int = 1024) -> Iterator[list[Item]]:
    iterator = iter(items)
    while chunk := list(islice(iterator, size)):
        yield chunk


def weights_of(records: Iterable[Record]) -> Array:
    return np.fromiter((record.weight for record in records), np.float32)


def keys_of(texts: Iterable[str]) -> Array:
    return np.fromiter(map(xxhash.xxh3_64_intdigest, map(str.encode, texts)), np.uint64)


def write_records(
    records: Iterable[Record],
    folder: Path,
    label: str,
    duplicate_key: Callable[[Record], str],
    stratum: Callable[[Record], str],
) -> None:
    count, weight = 0, 0.0
    with TableWriter(folder / TABLE) as table:
        for chunk in chunks(records):
            count += len(chunk)
            weight += sum([record.weight for record in chunk])
            duplicates = keys_of(map(duplicate_key, chunk))
            grouped = np.array([record.group is not None for record in chunk])
            table.append(
                record=text_column(_serialised(chunk)),
                duplicate=duplicates,
                group=np.where(grouped, keys_of([r.group or "" for r in chunk]), duplicates),
                stratum=keys_of(map(stratum, chunk)),
                fields=keys_of(map(Record.filled, chunk)),
                source=keys_of([record.source or "" for record in chunk]),
            )
        if not count:
            raise InputError(f"{label} holds no records")
        if not weight:
            raise InputError(
                f"{label}: every weight is 0. Mend it, or set data.columns.weight=null"
            )


def _serialised(records: list[Record]) -> list[str]:
    """In one call, as starting the encoder costs more than a short record does."""
    mark = uuid.uuid4().hex
    rows = [
        ([r.inputs, r.target, r.place, r.source, r.group, r.weight, r.id], mark) for r in records
    ]
    return json.dumps(rows)[2:].removesuffix(f', "{mark}"]]').split(f', "{mark}"], [')


@dataclass(frozen=True)
class RecordSet:
    """Some rows of a stored file."""

    table: Table
    rows: Array
    sha256: str  # of the file
    label: str
    plans: Sequence[Plan] = ()  # one for each path

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[Record]:
        return self.at(range(len(self)))

    def at(self, indices: Iterable[int]) -> Iterator[Record]:
        stored, rows = self.table.ragged("record"), self.rows
        text, offsets = stored.values.data, stored.offsets  # a view is sliced faster than an array
        for index in indices:
            row = rows.item(index)
            encoded = text[offsets.item(row) : offsets.item(row + 1)]
            yield Record(*_decode(str(encoded, "utf-8"))[0])

    def keys(self, kind: str) -> Array:
        """Each row's `duplicate`, `group`, `stratum`, `fields` or `source` key."""
        return np.asarray(self.table.array(kind)[self.rows])

    def counts(self, kind: str, name_of: Callable[[Record], str]) -> Counter[str]:
        """Rows by the name behind each key, in order of name. Rows without one are left out."""
        _, firsts, counts = np.unique(self.keys(kind), return_index=True, return_counts=True)
        pairs = zip(map(name_of, self.at(firsts)), counts.tolist(), strict=True)
        return Counter({name: count for name, count in sorted(pairs) if name})

    @property
    def identity(self) -> list[str]:
        return [self.table.path.parent.name, xxhash.xxh3_128_hexdigest(self.rows.tobytes())]

    def feedback_sources(self) -> Json:
        """Rows by who gave their feedback. Of a path, only the last part is told."""
        counts = self.counts("source", lambda record: record.source or "")
        named: Counter[str] = Counter()
        for source, rows in counts.most_common(_LISTED_SOURCES):
            is_path = source.startswith(("/", "~", "\\\\")) or source[1:3] in (":\\", ":/")
            named[(source.replace("\\", "/").split("/")[-1] if is_path else source)[:80]] += rows
        others = counts.total() - named.total()
        return dict(named) | ({"(others)": others} if others else {})
