"""Scene's records: an image, and perhaps a question and candidates, with a target."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.files import PathLike, blaming
from tensorcode.images import embedded, image_file
from tensorcode.tools.ranking_inputs import candidate_index, checked_candidates

from ..reading import Columns, Row, Source, is_blank, read_value
from ..reading.streams import open_bytes
from ..record import Record
from .feedback import read_label
from .fields import OPTIONAL_COLUMNS, row_record, target_cell
from .image_sources import ImageSource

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
PREFERRED = ("label_text", "label_name", "label", "category", "class", "answer")


def image_digest(record: Record) -> str:
    """Equal for copies of one file, wherever they lie."""
    file = image_file(record.inputs["image"])
    if isinstance(file, bytes):
        return hashlib.sha256(file).hexdigest()
    with open_bytes(file) as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def scene_records(
    source: Source, columns: Mapping[str, str], *, labelled: bool
) -> Iterator[Record]:
    if not isinstance(source, SceneSource):
        source = SceneSource(source.label, source.split, columns)
    return source.records(labelled)


class SceneSource(ImageSource):
    """A record's `inputs["image"]` is an absolute path, or a data URL."""

    def __init__(self, name: PathLike, split: str, columns: Mapping[str, str]) -> None:
        super().__init__(name, split, Columns(COLUMNS, columns, PREFERRED))

    def records(self, labelled: bool = True) -> Iterator[Record]:
        for folder, row in self.image_rows(labelled):
            self.wanted.require(row, "image", *("target",) * labelled)
            with blaming(row.place):
                record = self._record(row, folder, labelled)
            yield record

    def sha256(self) -> str:
        """Of what the records say and of their images' content, so that it outlasts a move."""
        return self._digests[0]

    def locations(self) -> str:
        """A digest of where the records and their images lie."""
        return self._digests[1]

    @cached_property
    def _digests(self) -> tuple[str, str]:
        content, locations = hashlib.sha256(), hashlib.sha256()
        for r in self.records():
            with blaming(r.place):
                inputs = r.inputs | {"image": image_digest(r), "source_id": None}
            content.update(json.dumps([inputs, r.target, r.source, r.group, r.weight]).encode())
            locations.update(json.dumps([r.inputs, r.place, r.id]).encode())
        return content.hexdigest(), locations.hexdigest()

    def _record(self, row: Row, folder: Path, labelled: bool) -> Record:
        fields = {name: value for name, value in row.fields.items() if not is_blank(value)}
        _refuse_near_misses(fields)
        inputs = self._image(fields.get("image"), folder, row.place)
        for name in ("source_id", "question"):
            if name in fields:
                inputs[name] = read_label(fields[name], name)
        if "candidates" in fields:
            inputs["candidates"] = _candidates(read_value(fields["candidates"], "candidates"))
        target = _target(fields.get("target"), inputs, row.typed) if labelled else None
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


def _refuse_near_misses(fields: Json) -> None:
    if near := [name for name in ("candidate", "questions", "hypotheses") if name in fields]:
        raise checks.unknown_names("input fields", near, COLUMNS)


def _candidates(value: object) -> list[Json]:
    """From `{id, text}` objects, or from texts, which are then their own ids."""
    listed = checks.items(value, "candidates")
    entries = [{"id": item, "text": item} if isinstance(item, str) else item for item in listed]
    return checked_candidates(entries, "candidates")


def _target(cell: Any, inputs: Json, typed: bool) -> str:
    """The id of one of the record's own candidates, or else a label or text."""
    if "candidates" not in inputs:
        return read_label(cell, "target")
    ids: list[str] = [candidate["id"] for candidate in inputs["candidates"]]
    target = cell if typed else target_cell(cell, inputs["candidates"])
    return ids[candidate_index(target, ids)]
