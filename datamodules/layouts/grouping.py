"""Bringing together the rows of a table that belong to one record."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import groupby, islice
from operator import itemgetter
from typing import Any

from tensorcode.limits import MAX_CANDIDATES

_FEW_KEYS = 20
_RUN = 8
_BY_FIRST_APPEARANCE = """
    SELECT min(rowid) OVER (PARTITION BY key) AS first, key, item FROM items ORDER BY first, rowid
"""


def grouped(
    pairs: Iterable[tuple[Any, Any]], *, split_few: bool = False
) -> Iterator[tuple[Any, list[Any]]]:
    """(key, items) from (key, item) pairs of JSON data, in order of first appearance.

    The sorting happens on disk, so memory does not grow with the table. A few long groups could
    not be batched or held out, so `split_few` gives the items of those in short runs.
    """
    with closing(sqlite3.connect("")) as database:
        database.execute("CREATE TABLE items (key TEXT, item TEXT)")
        encoded = ((json.dumps(key), json.dumps(item)) for key, item in pairs)
        database.executemany("INSERT INTO items VALUES (?, ?)", encoded)
        keys = database.execute("SELECT DISTINCT key FROM items").fetchmany(_FEW_KEYS)
        # One item past the limit on candidates is enough for a group to be refused.
        size = _RUN if split_few and len(keys) < _FEW_KEYS else MAX_CANDIDATES + 1
        for key, rows in groupby(database.execute(_BY_FIRST_APPEARANCE), itemgetter(1)):
            while run := [json.loads(row[2]) for row in islice(rows, size)]:
                yield json.loads(key), run
