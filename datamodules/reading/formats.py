"""Which reader a file needs, and which files of a folder hold a split."""

import logging
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from tensorcode.errors import InputError

from .columns import Columns, Row
from .delimited import delimited_rows, text_rows
from .json_files import json_rows
from .parquet import parquet_rows
from .spreadsheets import spreadsheet_rows
from .streams import is_gzipped

log = logging.getLogger(__name__)

READERS: dict[str, Callable[[Path, Columns], Iterator[Row]]] = {
    ".jsonl": json_rows,
    ".ndjson": json_rows,
    ".json": json_rows,
    ".csv": delimited_rows,
    ".tsv": delimited_rows,
    ".txt": text_rows,
    ".parquet": parquet_rows,
    ".xlsx": spreadsheet_rows,
}
SPLIT_NAMES = {
    "train": ("train", "training"),
    "val": ("validation", "val", "valid", "dev"),
    "test": ("test", "testing"),
}
_NOT_DATA = re.compile(r"(^|/)([._]|~\$|(readme|licen[cs]e|dataset_infos?)\.[^/]*$)", re.IGNORECASE)


def suffix(path: Path) -> str:
    return (path.with_suffix("") if is_gzipped(path) else path).suffix.lower()


def file_rows(path: Path, wanted: Columns) -> Iterator[Row]:
    if suffix(path) not in READERS:
        raise InputError(
            f"{path} is not a kind of file that can be read. Save it as one of "
            f"{', '.join(READERS)} (each may end in .gz)"
        )
    return READERS[suffix(path)](path, wanted)


def data_files(folder: Path) -> list[Path]:
    """The data files at any depth. Text files beside other kinds are taken for notes."""
    files = [
        path
        for path in sorted(folder.rglob("*"))
        if suffix(path) in READERS
        and not _NOT_DATA.search(path.relative_to(folder).as_posix())
        and path.is_file()
    ]
    return [path for path in files if suffix(path) != ".txt"] or files


def by_split(folder: Path, files: list[Path]) -> dict[str | None, list[Path]]:
    """Files of a folder under the split that their paths name, if any."""
    splits: dict[str | None, list[Path]] = {}
    for path in files:
        words = set(re.split(r"[^a-z]+", str(path.relative_to(folder)).lower()))
        named = (split for split, names in SPLIT_NAMES.items() if words.intersection(names))
        splits.setdefault(next(named, None), []).append(path)
    return splits


def folder_files(folder: Path, split: str) -> list[Path]:
    """The files for one split, so that `train.csv` is never read together with `test.csv`."""
    files = data_files(folder)
    if not files:
        raise InputError(f"{folder} holds no data files ({', '.join(READERS)})")
    splits = by_split(folder, files)
    named = sorted(filter(None, splits))
    if len(splits) == 1 or named == [split]:
        return files
    # Beside two named splits, a file without such a name is a list of labels or the like.
    chosen = splits.get(split if len(named) > 1 else None)
    if not chosen:
        raise InputError(f"{folder} holds files for {named} but none for {split}. Name the file")
    log.info("%s: reading %d of %d files as the %s split", folder, len(chosen), len(files), split)
    return chosen
