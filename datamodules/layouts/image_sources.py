"""Where images come from: tables that name them, a folder per class, IDX files and the Hub."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain
from pathlib import Path

from tensorcode.artifacts.hub import download
from tensorcode.errors import InputError
from tensorcode.files import PathLike

from ..reading import Columns, FileReading, Options, Row, Source
from ..reading.folders import Listing, data_files
from ..reading.formats import suffix
from ..reading.request import SPLIT_NAMES
from .idx import IDX_IMAGES, idx_rows
from .nlvr import is_nlvr, nlvr_rows

# The last three cannot be read. They are listed so that they are refused, not passed over.
SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff"),
    *(".heic", ".heif", ".avif"),
)
# A folder per class may have a JSON file beside every image.
_PROBED_TABLES = 8
_IDX_NAMES = SPLIT_NAMES | {"test": ("t10k", *SPLIT_NAMES["test"])}


class ImageSource(Source):
    """Its `files` are tables, one IDX file of images, or image files."""

    def __init__(
        self, name: PathLike, split: str, wanted: Columns, options: Options | None, in_step: bool
    ) -> None:
        super().__init__(name, split, options, in_step=in_step)
        self.wanted = wanted

    @cached_property
    def root(self) -> Path | None:
        """The local file or folder. None for Hub Parquet files, which hold their images."""
        if self.path:
            return self.path
        name, refusal = self.hub_name, None
        if not name:  # a pattern
            return None
        try:
            if all(suffix(path) == ".parquet" for path in self._tables.files):
                return None
        except InputError as error:  # a folder per class has no data files
            refusal = error
        patterns = [f"*{kind}" for lower in SUFFIXES for kind in (lower, lower.upper())]
        snapshot = download(name["repo"], patterns, repo_type="dataset", revision=name["revision"])
        if refusal and not _subfolders(snapshot):
            raise refusal
        return snapshot

    @cached_property
    def _tables(self) -> Listing:
        found = Source(self.label, self.split, self.options, in_step=self.in_step).listing
        return replace(
            found, ignored=[p for p in found.ignored if p.suffix.lower() not in SUFFIXES]
        )

    @cached_property
    def listing(self) -> Listing:
        root = self.root
        if root is None or not root.is_dir():
            return self._tables
        if idx := sorted(path for path in root.glob(IDX_IMAGES) if path.is_file()):
            return Listing([_for_split(idx, self.split, _IDX_NAMES)], root=root)
        tables = [path for path in data_files(root) if suffix(path) != ".txt"]
        if any(map(_is_metadata, tables)):
            found = self._tables
            return replace(found, files=list(filter(_is_metadata, found.files)) or found.files)
        has_images = any(_images(root))
        if not (tables or has_images):
            raise InputError(
                f"{self.label} holds no images. Give a folder per class, or a table that lists them"
            )
        if not has_images or any(map(self._names_images, tables[:_PROBED_TABLES])):
            return self._tables
        return Listing(sorted(_images(self._class_root)), tables, root)

    def _names_images(self, table: Path) -> bool:
        try:
            row = Source(table, self.split, self.options).first(self.wanted)
            return is_nlvr(row) or "image" in self.wanted.named(row.fields)
        except InputError:
            return False

    @cached_property
    def _class_root(self) -> Path:
        """The folder whose subfolders are the classes: the root, or its folder for this split."""
        assert self.root
        folders, names = _subfolders(self.root), sum(SPLIT_NAMES.values(), ())
        if not folders or any(folder.name.lower() not in names for folder in folders):
            return self.root
        asked = self.hub_name["split"] if self.hub_name else None
        return self.root / asked if asked else _for_split(folders, self.split, SPLIT_NAMES)

    def image_tables(self, labelled: bool) -> Iterator[tuple[Path, Iterable[Row] | FileReading]]:
        """Tables, or rows under our fields' names, with the folder that image paths start from."""
        for path in self.files:
            if path.match(IDX_IMAGES):
                self.plan.layout = "IDX"
                yield path.parent, idx_rows(path, labelled)
            elif path.suffix.lower() in SUFFIXES:
                self.plan.layout = "a folder per class" if labelled else None
                folder, row = self._loose_image(path, labelled)
                yield folder, [row]
            elif is_nlvr(Source(path, self.split, self.options).first(self.wanted)):
                self.plan.layout = "NLVR"
                rows = self.sound(self.raw_rows(self.wanted, path))
                yield path.parent, chain.from_iterable(map(partial(nlvr_rows, table=path), rows))
            else:
                yield path.parent, FileReading(self, self.wanted, path, labelled)
        self.rejects.report()

    def _loose_image(self, path: Path, labelled: bool) -> tuple[Path, Row]:
        folder = path.parent if path == self.root else self._class_root
        name = path.relative_to(folder)
        if labelled and len(name.parts) < 2:
            raise InputError(
                f"{path} has no label. Put each image in a folder named after its class, "
                "or list the images in a metadata.jsonl"
            )
        fields = {"image": name.as_posix(), "target": name.parts[0] if name.parent.parts else None}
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
