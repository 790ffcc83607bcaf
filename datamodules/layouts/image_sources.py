"""Where images come from: tables that name them, a folder per class, IDX files and the Hub."""

import math
import struct
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from PIL import Image

from tensorcode import checks
from tensorcode.artifacts.hub import download
from tensorcode.errors import InputError, NotFoundError
from tensorcode.files import PathLike, blaming
from tensorcode.images import png
from tensorcode.limits import MAX_IMAGE_SIDE

from ..reading import Columns, Row, Source
from ..reading.formats import SPLIT_NAMES, data_files, suffix
from ..reading.hub_datasets import HUB_NAME
from ..reading.streams import lines, open_bytes
from .ranking import require_mapped

# The last three cannot be read. They are listed so that they are refused, not passed over.
SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff"),
    *(".heic", ".heif", ".avif"),
)
_IDX_IMAGES = "*images?idx3?ubyte*"
_IDX_NAMES = SPLIT_NAMES | {"test": ("t10k", *SPLIT_NAMES["test"])}


class ImageSource(Source):
    """Its `files` are tables, one IDX file of images, or image files."""

    def __init__(self, name: PathLike, split: str, wanted: Columns) -> None:
        super().__init__(name, split)
        self.wanted = wanted

    @cached_property
    def root(self) -> Path | None:
        """The local file or folder. None for Hub Parquet files, which hold their images."""
        if self.path:
            return self.path
        name, refusal = HUB_NAME.fullmatch(self.label), None
        assert name
        try:
            if all(suffix(path) == ".parquet" for path in self._tables()):
                return None
        except InputError as error:  # a folder per class has no data files
            refusal = error
        patterns = [f"*{kind}" for lower in SUFFIXES for kind in (lower, lower.upper())]
        snapshot = download(name["repo"], patterns, repo_type="dataset", revision=name["revision"])
        if refusal and not _subfolders(snapshot):
            raise refusal
        return snapshot

    def _tables(self) -> list[Path]:
        return Source(self.label, self.split).files

    @cached_property
    def files(self) -> list[Path]:
        root = self.root
        if root is None or not root.is_dir():
            return self._tables()
        if idx := sorted(path for path in root.glob(_IDX_IMAGES) if path.is_file()):
            return [_for_split(idx, self.split, _IDX_NAMES)]
        tables = [path for path in data_files(root) if suffix(path) != ".txt"]
        if any(map(_is_metadata, tables)):
            return list(filter(_is_metadata, self._tables())) or self._tables()
        if any(map(self._names_images, tables[:8])) or not any(_images(root)):
            return self._tables()
        return sorted(_images(self._class_root))

    def _names_images(self, table: Path) -> bool:
        try:
            row = Source(table).first(self.wanted)
            return is_nlvr(row) or "image" in self.wanted.matched(row.fields)
        except InputError:
            return False

    @cached_property
    def _class_root(self) -> Path:
        """The folder whose subfolders are the classes: the root, or its folder for this split."""
        assert self.root
        folders, names = _subfolders(self.root), sum(SPLIT_NAMES.values(), ())
        if not folders or any(folder.name.lower() not in names for folder in folders):
            return self.root
        on_hub = None if self.path else HUB_NAME.fullmatch(self.label)
        asked = on_hub["split"] if on_hub else None
        return self.root / asked if asked else _for_split(folders, self.split, SPLIT_NAMES)

    def image_rows(self, labelled: bool) -> Iterator[tuple[Path, Row]]:
        """Rows under our field names, each with the folder that its image path starts from."""
        for path in self.files:
            if path.match(_IDX_IMAGES):
                yield from ((path.parent, row) for row in _idx_rows(path, labelled))
            elif path.suffix.lower() in SUFFIXES:
                yield self._loose_image(path, labelled)
            else:
                yield from ((path.parent, row) for row in self._table_rows(path, labelled))

    def _table_rows(self, path: Path, labelled: bool) -> Iterator[Row]:
        table = Source(path)
        if is_nlvr(table.first(self.wanted)):
            for row in table.rows():
                yield from _nlvr_rows(row, path)
            return
        require_mapped(table, self.wanted, labelled)
        for row in table.rows(self.wanted):
            self.columns = self.columns or table.columns
            yield row

    def _loose_image(self, path: Path, labelled: bool) -> tuple[Path, Row]:
        folder = path.parent if path == self.root else self._class_root
        name = path.relative_to(folder)
        if labelled and len(name.parts) < 2:
            raise InputError(
                f"{path} has no label. Put each image in a folder named after its class, "
                "or list the images in a metadata.jsonl"
            )
        fields = {"image": name.as_posix(), "target": name.parts[0] if labelled else None}
        return folder, Row(fields, str(path), True)


def _is_metadata(path: Path) -> bool:
    return path.name.lower().startswith("metadata.")


def _is_hidden(path: Path) -> bool:
    return path.name.startswith(".") or path.name == "__MACOSX"


def _images(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """At any depth. Linked folders are followed, unless they lead back."""
    if (real := folder.resolve()) in above or not folder.is_dir():
        return
    for path in folder.iterdir():
        if path.suffix.lower() in SUFFIXES and not _is_hidden(path):
            yield path
        elif not _is_hidden(path):
            yield from _images(path, above | {real})


def _subfolders(folder: Path) -> list[Path]:
    """Those that hold images."""
    return [p for p in sorted(folder.iterdir()) if not _is_hidden(p) and any(_images(p))]


def _for_split(paths: list[Path], split: str, names: dict[str, tuple[str, ...]]) -> Path:
    found = [path for path in paths if path.name.lower().startswith(names[split])]
    if not found and len(paths) > 1:
        raise InputError(f"{paths[0].parent} holds several splits but none for {split}. Name one")
    return (found or paths)[0]


def is_nlvr(row: Row) -> bool:
    return {"sentence", "identifier", "directory"} <= row.fields.keys()


def _nlvr_rows(row: Row, table: Path) -> Iterator[Row]:
    """One for each order of the boxes that has an image. `structured_rep` gives the image away."""
    with blaming(row.place):
        checks.fields(row.fields, "the record", ("sentence", "identifier", "directory"))
        name = checks.identifier(row.fields["identifier"], "identifier")
    stem = f"images/{row.fields['directory']}/{table.name.partition('.')[0]}-{name}"
    images = [f"{stem}-{order}.png" for order in range(6)]
    for image in [image for image in images if (table.parent / image).is_file()] or images[:1]:
        fields = {"image": image, "question": row.fields["sentence"], "id": name}
        # The four examples of one sentence share the first part of their identifier.
        fields |= {"target": row.fields.get("label"), "group": name.partition("-")[0]}
        yield row._replace(fields=fields)


def _idx_items(path: Path, dimensions: int) -> Iterator[tuple[list[int], bytes]]:
    """The shape and bytes of each item of an IDX file."""
    with open_bytes(path) as file:
        header = file.read(4 + 4 * dimensions)
        if len(header) < 4 + 4 * dimensions or header[:4] != bytes([0, 0, 8, dimensions]):
            raise InputError(f"{path} is not an IDX file of bytes in {dimensions} dimensions")
        count, *shape = struct.unpack(f">{dimensions}I", header[4:])
        with blaming(path):
            size = math.prod(checks.integer(side, "a side", 1, MAX_IMAGE_SIDE) for side in shape)
        for number in range(count):
            if len(item := file.read(size)) < size:
                raise InputError(f"{path} ends after {number:,} of its {count:,} items")
            yield shape, item


def _idx_rows(path: Path, labelled: bool) -> Iterator[Row]:
    labels = _idx_labels(path) if labelled else None
    for number, ((height, width), pixels) in enumerate(_idx_items(path, 3), 1):
        fields = {
            "image": png(Image.frombytes("L", (width, height), pixels)),
            "source_id": f"image-{number}",
            "target": labels and next(labels, None),
        }
        yield Row(fields, f"{path}, image {number}", True)
    if labels and next(labels, None):
        raise InputError(f"{path} has fewer images than its labels file has labels")


def _idx_labels(images: Path) -> Iterator[str]:
    """Named after the lines of `classes.txt`, if there is one."""
    path = images.with_name(images.name.replace("images", "labels").replace("idx3", "idx1"))
    if not path.is_file():
        raise NotFoundError(f"{path}, with the labels of {images.name}, is missing")
    classes = images.with_name("classes.txt")
    names = dict(enumerate(lines(classes))) if classes.is_file() else {}
    for _, (label,) in _idx_items(path, 1):
        yield names.get(label, str(label))
