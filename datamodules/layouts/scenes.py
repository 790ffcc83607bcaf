"""Scene's records: an image, and perhaps a question and candidates, with a target."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.files import PathLike, blaming
from tensorcode.images import embedded, image_file
from tensorcode.tools.ranking_inputs import candidate_index, checked_candidates

from ..reading import Columns, FileReading, Options, Row, Source, is_blank, read_value
from ..reading.digests import Digests
from ..record import Record
from .fields import OPTIONAL_COLUMNS, row_record, target_cell
from .image_sources import ImageSource
from .labels import LabelReader, read_label
from .leaks import Leaks

COLUMNS = {
    "image": ("file_name", "img", "image_path", "image_file", "path", "file", "photo", "picture"),
    "question": ("prompt", "query", "instruction"),
    "candidates": ("choices", "options"),
    "target": (
        *("label_text", "label_name", "label", "labels", "category", "class"),
        *("answer", "caption", "description", "text"),
    ),
    "source_id": (),
    **{name: aliases for name, aliases in OPTIONAL_COLUMNS.items() if name != "evidence"},
}
_CAPTIONS = ("caption", "description", "text")
OUTRANKS = {
    "target": _CAPTIONS,
    "label_text": ("label_name", "label", "labels", "category", "class", *_CAPTIONS),
    "label_name": ("label", "labels", "category", "class", *_CAPTIONS),
    "label": ("labels", "category", "class", *_CAPTIONS),
    **dict.fromkeys(("category", "class", "answer"), _CAPTIONS),
}


def image_digest(record: Record, digests: Digests) -> str:
    """Equal for copies of one file, wherever they lie."""
    file = image_file(record.inputs["image"])
    return hashlib.sha256(file).hexdigest() if isinstance(file, bytes) else digests.of(file)


def scene_records(
    source: Source, columns: Mapping[str, str], *, labelled: bool
) -> Iterator[Record]:
    if isinstance(source, SceneSource):
        return source.records(labelled)
    own = SceneSource(source.label, source.split, columns, source.options, source.in_step)
    own.plan, own.rejects, source.listing = source.plan, source.rejects, own.listing
    return own.records(labelled)


class SceneSource(ImageSource):
    """A record's `inputs["image"]` is an absolute path, or a data URL."""

    def __init__(
        self,
        name: PathLike,
        split: str,
        columns: Mapping[str, str],
        options: Options | None = None,
        in_step: bool = False,
    ) -> None:
        super().__init__(name, split, Columns(COLUMNS, columns, OUTRANKS), options, in_step)

    def records(self, labelled: bool = True) -> Iterator[Record]:
        labels, leaks = LabelReader(self.plan), Leaks(self)
        for folder, table in self.image_tables(labelled):
            convert = partial(self._record, folder=folder, leaks=leaks if labelled else None)
            if isinstance(table, FileReading):
                label_of = labels.of_file(table)
                needs = "image", *("target",) * labelled
                yield from table.records(partial(convert, label_of=label_of), *needs)
            else:
                label_of = partial(read_label, column="target") if labelled else _label_if_any
                yield from self.each(table, partial(convert, label_of=label_of))
        leaks.finish()

    def sha256(self) -> str:
        """Of what the records say and of their images' content, so that it outlasts a move."""
        return self._digests[0]

    def locations(self) -> str:
        """A digest of where the records and their images lie."""
        return self._digests[1]

    @cached_property
    def _digests(self) -> tuple[str, str]:
        content, locations = hashlib.sha256(), hashlib.sha256()
        for path in self.files:
            self.digests.of(path)
        for r in self.records():
            with blaming(r.place):
                inputs = r.inputs | {"image": image_digest(r, self.digests), "source_id": None}
            content.update(json.dumps([inputs, r.target, r.source, r.group, r.weight]).encode())
            locations.update(json.dumps([r.inputs, r.place, r.id]).encode())
        self.begin()
        return content.hexdigest(), locations.hexdigest()

    def _record(
        self, row: Row, folder: Path, leaks: Leaks | None, label_of: Callable[[Any], Any]
    ) -> Record:
        """Without `leaks` it needs no target, but keeps a label for `tensorcode review`."""
        fields = {name: value for name, value in row.fields.items() if not is_blank(value)}
        _refuse_near_misses(fields)
        inputs = self._image(fields.get("image"), folder, row.place)
        for name in ("source_id", "question"):
            if name in fields:
                inputs[name] = read_label(fields[name], name)
        if "candidates" in fields:
            inputs["candidates"] = _candidates(read_value(fields["candidates"], "candidates"))
        target = None
        if "candidates" in inputs:
            target = leaks and _chosen(fields.get("target"), inputs["candidates"], row.typed)
        elif (target := label_of(fields.get("target"))) and leaks and "question" in inputs:
            leaks.check(inputs["question"], target, row.place)
        return row_record(row, inputs, target)

    def _image(self, cell: Any, folder: Path, place: str) -> Json:
        """`image`, and the `source_id` that names it in predictions."""
        if isinstance(cell, dict):  # as `datasets` writes an image
            cell = cell.get("bytes") or cell.get("path")
        name = embedded(cell) if isinstance(cell, bytes) else cell
        if isinstance(name, str) and name.startswith("data:"):
            return {"image": name, "source_id": place}
        if "://" in checks.text(name, "image"):
            raise InputError(f"image {name!r:.100} is a URL. Download it and give the file's path")
        path = folder.absolute() / name
        if not self.path and (Path(name).is_absolute() or ".." in Path(name).parts):
            raise InputError(f"image {name!r:.100} points outside the dataset")
        if not os.path.isfile(path):  # noqa: PTH113 (Path's raises on an overlong name)
            raise InputError(f"image {name!r:.100} is no file; paths start from {folder}")
        return {"image": str(path), "source_id": name}


def _label_if_any(cell: Any) -> str | None:
    return None if cell is None else read_label(cell, "target")


def _refuse_near_misses(fields: Json) -> None:
    if near := [name for name in ("candidate", "questions", "hypotheses") if name in fields]:
        raise checks.unknown_names("input fields", near, COLUMNS)


def _candidates(value: object) -> list[Json]:
    """From `{id, text}` objects, or from texts, which are then their own ids."""
    listed = checks.items(value, "candidates")
    entries = [{"id": item, "text": item} if isinstance(item, str) else item for item in listed]
    return checked_candidates(entries, "candidates")


def _chosen(cell: Any, candidates: list[Json], typed: bool) -> str:
    """The id of one of the record's own candidates."""
    ids: list[str] = [candidate["id"] for candidate in candidates]
    return ids[candidate_index(cell if typed else target_cell(cell, candidates), ids)]
