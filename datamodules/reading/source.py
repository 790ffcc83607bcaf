"""A file, a folder or a Hub dataset, as a stream of rows."""

import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

from tensorcode.errors import InputError, NotFoundError
from tensorcode.files import PathLike, blaming, file_sha256, fingerprint

from .columns import Columns, Row
from .formats import READERS, file_rows, folder_files, suffix
from .hub_datasets import HUB_NAME, hub_files
from .streams import open_bytes


class Source:
    """The data that a user named for one role: `train`, `val` or `test`.

    An existing path is taken literally. `owner/name[/config][:split][@revision]` is a Hub
    dataset. Of a dataset or folder with several splits, the role's own is read.
    """

    def __init__(self, name: PathLike, split: str = "train") -> None:
        self.label = os.fspath(name)
        self.split = split
        #: The first row's columns, each with the field that it was read as, once it has been read.
        self.columns: dict[str, str | None] = {}
        path = Path(os.path.expanduser(self.label))  # noqa: PTH111 (Path's raises on "~typo")
        self.path = path if self.label and os.path.exists(path) else None  # noqa: PTH110
        self._hub_name = HUB_NAME.fullmatch(self.label)
        if not self.path and (not self._hub_name or suffix(path) in READERS):
            raise NotFoundError(f"{self.label}: no such file or folder")

    @cached_property
    def files(self) -> list[Path]:
        """The files that are read, fetched if need be."""
        if self.path:
            return folder_files(self.path, self.split) if self.path.is_dir() else [self.path]
        assert self._hub_name
        return hub_files(self._hub_name, self.split)

    def sha256(self) -> str:
        """That of the file, or of several files' digests in order."""
        digests = []
        for path in self.files:
            with open_bytes(path):  # Explains an unreadable file.
                digests.append(file_sha256(path))
        return digests[0] if len(digests) == 1 else fingerprint(digests)

    def rows(self, wanted: Columns | None = None) -> Iterator[Row]:
        """Every row, with the wanted columns under our names. No rows at all is an error."""
        empty = True
        for path in self.files:
            rows = file_rows(path, wanted or Columns({}))
            for row in _renamed(rows, wanted) if wanted else rows:
                if empty:
                    empty, names = False, row.names or tuple(row.fields)
                    fields = wanted.matched(names).items() if wanted else ()
                    self.columns = dict.fromkeys(names) | {name: field for field, name in fields}
                yield row
        if empty:
            raise self._no_rows()

    def first(self, wanted: Columns | None = None) -> Row:
        """The first row under its own column names, to tell layouts apart.

        `wanted` only helps to find the header.
        """
        for path in self.files:
            for row in file_rows(path, wanted or Columns({})):
                return row
        raise self._no_rows()

    def _no_rows(self) -> InputError:
        return InputError(f"{self.label} holds no rows. Give a file with at least one record")


def _renamed(rows: Iterable[Row], wanted: Columns) -> Iterator[Row]:
    known: dict[tuple[str, ...], list[str | None] | None] = {}
    for row in rows:
        names = tuple(row.fields)
        if names not in known:
            if len(known) > 1_000:
                known.clear()
            with blaming(row.place):
                renamed = wanted.renamed(names)
            known[names] = None if tuple(renamed) == names else renamed
        if new_names := known[names]:
            pairs = zip(new_names, row.fields.values(), strict=True)
            row = Row({name: value for name, value in pairs if name}, row.place, row.typed, names)
        yield row
