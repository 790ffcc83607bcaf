"""What a folder holds: tables, or documents with a subfolder for each class."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tensorcode.errors import InputError
from tensorcode.tools.plans import STATES_SUFFIX

from .formats import READERS, suffix
from .request import Request, split_named
from .split_files import SplitFiles, split_of

_DOCUMENTS = (".txt", ".text", ".md", ".eml", "")
_HIDDEN = re.compile(rf"(^|/)(\.|~\$|__MACOSX)|\.json\{STATES_SUFFIX}$")
_NOT_DATA = re.compile(
    r"(^|/)([._]|~\$|(readme|licen[cs]e|dataset_infos?|requirements)(\.[^/]*)?$)", re.IGNORECASE
)


@dataclass(frozen=True)
class Listing:
    files: list[Path]
    ignored: list[Path] = field(default_factory=list)
    #: The folder that names are told from.
    root: Path | None = None
    #: Set if the files may each be one document. Its subfolders are then their classes.
    class_root: Path | None = None
    class_names: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def name(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix() if self.root else str(path)


def is_data(name: str) -> bool:
    return suffix(Path(name)) in READERS and not _NOT_DATA.search(name)


def _visible(folder: Path) -> dict[Path, str]:
    names = {path: path.relative_to(folder).as_posix() for path in sorted(folder.rglob("*"))}
    return {
        path: name for path, name in names.items() if not _HIDDEN.search(name) and path.is_file()
    }


def data_files(folder: Path) -> list[Path]:
    """The data files at any depth. Text files beside other kinds are taken for notes."""
    files = [path for path, name in _visible(folder).items() if is_data(name)]
    return [path for path in files if suffix(path) != ".txt"] or files


def folder_listing(folder: Path, request: Request, *, in_step: bool) -> Listing:
    """The files for one split, so that `train.csv` is never read together with `test.csv`."""
    names = _visible(folder)
    tables = {p: name for p, name in names.items() if is_data(name) and suffix(p) != ".txt"}
    texts = {p: n for p, n in names.items() if suffix(p) in _DOCUMENTS and not _NOT_DATA.search(n)}
    nested = {path: name for path, name in texts.items() if "/" in name}
    has_classes = len({path.parent for path in nested}) > 1 and len(nested) > 2 * len(tables)
    root = None
    if tables and not has_classes:
        chosen = SplitFiles(folder, tables, request).chosen(in_step)
    elif not texts:
        raise InputError(f"{folder} holds no data files ({', '.join(READERS)})")
    else:
        texts = nested if has_classes and not in_step and len(nested) > len(texts) / 2 else texts
        chosen, root = list(texts), folder
        if _are_splits(list(texts.values())):
            chosen = SplitFiles(folder, texts, request).chosen(in_step)
            root = _class_root(folder, [texts[path] for path in chosen])
    read = set(chosen)
    return Listing(chosen, [path for path in names if path not in read], folder, root)


def _are_splits(names: list[str]) -> bool:
    """Some of many documents have "test" in their name, and a class may be called "training"."""
    files = [name.rpartition("/")[2] for name in names]
    folders = {next(filter(None, map(split_named, name.split("/")[:-1])), None) for name in names}
    return (
        any(split_named(file.partition(".")[0]) for file in files)
        or 2 * sum(bool(split_of(file)) for file in files) >= len(files)
        or None not in folders
        or ("train" in folders and len(folders) > 2)
    )


def _class_root(folder: Path, names: list[str]) -> Path | None:
    """The folder of the split that these are in; None if each file is a split, not a document."""
    parts = names[0].split("/")[:-1]
    depth = next((n for n, part in enumerate(parts, 1) if split_named(part)), 0)
    if depth and all(name.split("/")[:depth] == parts[:depth] for name in names):
        return folder.joinpath(*parts[:depth])
    return None if all(map(split_of, names)) else folder
