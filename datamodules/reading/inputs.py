"""The input of a prediction: exactly one item for each row, in the rows' order."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from tensorcode import checks
from tensorcode.lightning.contract import Unreadable

from ..record import Record
from .source import Source


def names_of(given: Any, setting: str) -> list[str]:
    """One path or Hub name, or several."""
    is_list = isinstance(given, Iterable) and not isinstance(given, str)
    names = checks.items(given, setting, minimum=1) if is_list else [given]
    return list(
        dict.fromkeys(os.fspath(n) if isinstance(n, os.PathLike) else str(n) for n in names)
    )


class Inputs:
    """A fault of the whole first file is raised at once. It can be gone through once."""

    def __init__(self, sources: Sequence[Source], read: Callable[[Source], Iterable[Record]]):
        self._sources, self._read = sources, read
        items = chain.from_iterable(map(self._items, sources))
        self._all = chain(list(islice(items, 1)), items)

    def __iter__(self) -> Iterator[Record | Unreadable]:
        return self._all

    def _items(self, source: Source) -> Iterator[Record | Unreadable]:
        waiting = source.rejects.waiting
        for record in source.read_by(self._read):
            while waiting:
                yield waiting.popleft()
            yield record
        yield from waiting

    @property
    def files(self) -> list[Path]:
        """Every file that is read."""
        return [path for source in self._sources for path in source.files]

    @property
    def folders(self) -> list[Path]:
        return [source.path for source in self._sources if source.path and source.path.is_dir()]

    def summary(self) -> list[str]:
        """The plan so far: that of the first file at once, and all of it after the last item."""
        plans = (source.listed_plan() for source in self._sources)
        return [line for plan in plans for line in plan.summary(f"input: {plan.label}")]
