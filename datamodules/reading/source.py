"""A file, a folder or a Hub dataset, as a stream of rows, with the plan of how it was read."""

import glob
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from tensorcode.errors import InputError, NotFoundError
from tensorcode.files import PathLike, fingerprint
from tensorcode.limits import MAX_RECORD_BYTES

from .columns import Columns
from .delimited import has_header
from .digests import Digests
from .file_reading import FileReading
from .folders import Listing, folder_listing
from .formats import READERS, file_rows, suffix
from .hub_datasets import HUB_NAME, hub_listing
from .options import Options
from .plan import Plan
from .rejects import Rejects
from .request import Request
from .rows import TEXT, Row
from .schema import Schema
from .streams import open_text, too_large

Item = TypeVar("Item")
Made = TypeVar("Made")
_ANY = Columns({})


@dataclass
class _Cursor:
    """Where a caller of `Source.rows` stands."""

    rest: Iterator[Row]
    given: int = 0
    in_hand: Row | None = None
    resumes: bool = False


class Source:
    """The data that a user named for one role: `train`, `val` or `test`.

    An existing path is taken literally; another may be a pattern with `*`.
    `owner/name[/config][:split][@revision]` is a Hub dataset. Of a dataset or folder with several
    splits, the role's own is read. With `in_step`, as for predictions, no row is left out: one that
    gives no record waits in `rejects`.
    """

    def __init__(
        self,
        name: PathLike,
        split: str = "train",
        options: Options | None = None,
        *,
        in_step: bool = False,
    ) -> None:
        self.label, self.split, self.in_step = os.fspath(name), split, in_step
        self.options = options or Options()
        path = os.path.expanduser(self.label)  # noqa: PTH111 (Path's raises on "~typo")
        self.path = Path(path) if self.label and os.path.exists(path) else None  # noqa: PTH110
        self.hub_name = None if self.path else HUB_NAME.fullmatch(self.label)
        if not self.path and "*" in path and (matches := _matches(path)):
            self.listing = Listing(matches)
        elif not self.path and (not self.hub_name or suffix(Path(path)) in READERS):
            raise NotFoundError(f"{self.label}: no such file or folder")
        self.digests = Digests()
        #: Why a column named `weight` or `group` is not taken for one, if it is not.
        self.doubts: dict[str, str | None] = {}
        self._cursor: _Cursor | None = None
        self._has_rows = False
        self.begin()

    def begin(self) -> None:
        """Start the plan afresh."""
        self.plan = Plan(self.label)
        self.rejects = Rejects(self.plan, in_step=self.in_step, skip=self.options.skip_bad_rows)

    @cached_property
    def listing(self) -> Listing:
        if self.hub_name:
            return hub_listing(self.hub_name, self.split)
        assert self.path
        if not self.path.is_dir():
            return Listing([self.path])
        request = Request(_ANY, self.options, self.split)
        return folder_listing(self.path, request, in_step=self.in_step)

    @property
    def files(self) -> list[Path]:
        """The files that are read, fetched if need be."""
        return self.listing.files

    def sha256(self) -> str:
        """That of the file, or of several files' digests in order, with documents' classes."""
        digests = list(map(self.digests.of, self.files))
        if self.listing.class_root and any(classes := list(map(self._class_of, self.files))):
            return fingerprint([digests, classes])
        return digests[0] if len(digests) == 1 else fingerprint(digests)

    def listed_plan(self) -> Plan:
        """The plan so far, with the files."""
        listing = self.listing
        self.plan.files = list(map(listing.name, listing.files))
        self.plan.ignored_files = list(map(listing.name, listing.ignored))
        if self.path and self.path.is_file() and len(listing.files) == 1:
            self.plan.files = [self.label]
        return self.plan

    # For layouts.

    def first(self, wanted: Columns | None = None) -> Row:
        """The first sound row under its own column names, to tell layouts apart.

        `wanted` only helps to find the header.
        """
        found = None
        for row in self.scan(wanted or _ANY):
            self._has_rows = True
            if not row.fault:
                return row
            found = found or row._replace(fields={})
        if found is None:
            raise InputError(f"{self.label} holds no rows. Give a file with at least one record")
        return found

    def has_field(self, wanted: Columns, field: str) -> bool:
        """Whether the first row has a column for it."""
        schema = Schema([self.first(wanted)], wanted, self.options, in_step=self.in_step)
        return bool(schema.rivals(field) or field in schema.paths())

    def planned(self, wanted: Columns, labelled: bool = True) -> Iterator[FileReading]:
        """Each file, to be read through before the next. Bad rows are reported after the last."""
        return (FileReading(self, wanted, path, labelled) for path in self._pass(wanted))

    def published(self, layout: str, wanted: Columns | None = None) -> Iterator[Row]:
        """The rows of a publisher's layout, under their own names."""
        self.plan.layout = layout
        return self._sound_rows(wanted or _ANY)

    def each(self, items: Iterable[Item], convert: Callable[[Item], Made]) -> Iterator[Made]:
        """What `convert` makes of each item, such as a row. Those that it refuses are rejected."""
        for item in items:
            try:
                made = convert(item)
            except InputError as error:
                row: Any = item
                fields = row.fields if isinstance(item, Row) else {"id": getattr(row, "id", None)}
                self.rejects.add(row.place, error, fields.get("id", fields.get("_id")))
            else:
                yield made

    def rows(self, wanted: Columns | None = None) -> Iterator[Row]:
        """Every sound row, with any wanted columns under our names. No rows at all is an error."""
        if not (self._cursor and self._cursor.resumes):
            planned = (row for file in self.planned(wanted or _ANY) for row in file.rows())
            self._cursor = _Cursor(planned if wanted else self._sound_rows(_ANY))
        cursor = self._cursor = _Cursor(self._cursor.rest)
        for row in cursor.rest:
            cursor.given, cursor.in_hand = cursor.given + 1, row
            yield row
            cursor.in_hand = None

    def read_by(self, read: Callable[["Source"], Iterable[Made]]) -> Iterator[Made]:
        """What `read` yields. If it makes a record of each of `rows` and fails on one, that row
        is rejected and `read` is called again, to go on with the next.
        """
        while True:
            before = self.plan.records
            try:
                for record in read(self):
                    self.plan.records += 1
                    yield record
                break
            except (KeyError, ValueError) as error:
                cursor, made = self._cursor, self.plan.records - before
                if not (cursor and cursor.in_hand and cursor.given == made + 1) or cursor.resumes:
                    raise
                if not isinstance(error, InputError):
                    lacks = isinstance(error, KeyError)
                    error = InputError(f"there is no {error}" if lacks else str(error))
                self.rejects.add(cursor.in_hand.place, error, cursor.in_hand.fields.get("id"))
                cursor.resumes = True
        self.rejects.report()
        if self.plan.left_out and not self.plan.records:
            raise InputError(f"{self.label} {self.plan.why_empty()}")

    def _sound_rows(self, wanted: Columns) -> Iterator[Row]:
        for path in self._pass(wanted):
            yield from self.sound(self.raw_rows(wanted, path))

    def sound(self, rows: Iterable[Row]) -> Iterator[Row]:
        for row in rows:
            if row.fault:
                self.rejects.add(row.place, row.fault, row.fields.get("id"))
            else:
                yield row

    def _pass(self, wanted: Columns) -> Iterator[Path | None]:
        if not self._has_rows:
            self.first(wanted)
        yield from self._parts(wanted)
        self.rejects.report()

    def scan(self, wanted: Columns) -> Iterator[Row]:
        """A look at all rows as they stand, which leaves no trace in the plan."""
        for path in self._parts(wanted):
            yield from self.raw_rows(wanted, path, Plan(""))

    def raw_rows(
        self, wanted: Columns, path: Path | None, plan: Plan | None = None
    ) -> Iterator[Row]:
        plan = plan or self.plan
        if path is None:
            plan.note("Each file is one document.")
            return map(self._document, self.files)
        return file_rows(path, self._request(wanted, plan))

    def _request(self, wanted: Columns, plan: Plan) -> Request:
        stored = {field: name for field, name in self.options.followed["fields"].items() if name}
        names = self.listing.class_names
        return Request(wanted.following(stored), self.options, self.split, plan, names)

    def _parts(self, wanted: Columns) -> list[Path] | list[None]:
        """The files or, for a folder of documents, None."""
        are_texts = self.listing.class_root is not None
        if are_texts and not has_header(self.files[0], self._request(wanted, Plan(""))):
            return [None]
        return self.files

    def _class_of(self, path: Path) -> str | None:
        assert self.listing.class_root
        return next(iter(path.relative_to(self.listing.class_root).parts[:-1]), None)

    def _document(self, path: Path) -> Row:
        fields = {"id": self.listing.name(path)}
        try:
            with open_text(path, self.options.encoding) as file:
                text = file.read(MAX_RECORD_BYTES + 1)
            if len(text) > MAX_RECORD_BYTES:
                raise too_large(str(path))
        except InputError as error:
            return Row(fields, str(path), True, fault=error)
        label = {"label": name} if (name := self._class_of(path)) and not self.in_step else {}
        return Row(fields | {TEXT: text.strip()} | label, str(path), True)


def _matches(pattern: str) -> list[Path]:
    """Only `*` is special, so that brackets in a name stand for themselves."""
    escaped = "*".join(map(glob.escape, pattern.split("*")))
    found = sorted(glob.glob(escaped, recursive=True))  # noqa: PTH207
    return [path for path in map(Path, found) if path.is_file()]
