"""Bringing together the rows of a table that belong to one record."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import groupby, islice
from operator import itemgetter
from typing import Any

from tensorcode.limits import MAX_CANDIDATES

_BY_FIRST_APPEARANCE = """
    SELECT min(rowid) OVER (PARTITION BY key) AS first, key, item FROM items ORDER BY first, rowid
"""


def grouped(pairs: Iterable[tuple[Any, Any]]) -> Iterator[tuple[Any, list[Any]]]:
    """(key, items) from (key, item) pairs of JSON data, in order of first appearance.

    The sorting happens on disk, so memory does not grow with the table. A group that is over
    the limit on candidates ends one item past it, which is enough to be refused.
    """
    with closing(sqlite3.connect("")) as database:
        database.execute("CREATE TABLE items (key TEXT, item TEXT)")
        encoded = ((json.dumps(key), json.dumps(item)) for key, item in pairs)
        database.executemany("INSERT INTO items VALUES (?, ?)", encoded)
        for key, rows in groupby(database.execute(_BY_FIRST_APPEARANCE), itemgetter(1)):
            yield json.loads(key), [json.loads(row[2]) for row in islice(rows, MAX_CANDIDATES + 1)]
