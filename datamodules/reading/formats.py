"""Which reader a file needs, and which files of a folder hold a split."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

from tensorcode.datamodules.reading.columns import Columns, Row
from tensorcode.datamodules.reading.delimited import delimited_rows, text_rows
from tensorcode.datamodules.reading.json_files import json_rows
from tensorcode.datamodules.reading.parquet import parquet_rows
from tensorcode.datamodules.reading.spreadsheets import spreadsheet_rows
from tensorcode.datamodules.reading.streams import is_gzipped
from tensorcode.errors import InputError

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


def by_split(folder: Path) -> dict[str | None, list[Path]]:
    """A folder's data files under the split that their paths name, if any."""
    splits: dict[str | None, list[Path]] = {}
    for path in data_files(folder):
        words = set(re.split(r"[^a-z]+", str(path.relative_to(folder)).lower()))
        named = (split for split, names in SPLIT_NAMES.items() if words.intersection(names))
        splits.setdefault(next(named, None), []).append(path)
    return splits


def folder_files(folder: Path, split: str) -> list[Path]:
    """The files for one split, so that `train.csv` is never read together with `test.csv`."""
    splits = by_split(folder)
    if not splits:
        raise InputError(f"{folder} holds no data files ({', '.join(READERS)})")
    if len(splits) == 1:
        return next(iter(splits.values()))
    named = sorted(filter(None, splits))
    if len(named) == 1:
        return sorted(splits[None] + splits.get(split, []))
    if split not in splits:
        raise InputError(f"{folder} holds files for {named} but none for {split}. Name the file")
    return splits[split]
