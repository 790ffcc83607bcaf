"""Which reader a file needs."""

from collections.abc import Callable, Iterator
from pathlib import Path

from tensorcode.errors import InputError

from .class_names import FROM_THE_CARD, with_class_names
from .delimited import delimited_rows, text_rows
from .json_files import json_rows
from .parquet import parquet_rows
from .request import Request
from .rows import Row
from .spreadsheets import spreadsheet_rows
from .streams import is_gzipped

#: Where the same rows come in several formats, the earlier one is read.
READERS: dict[str, Callable[[Path, Request], Iterator[Row]]] = {
    ".parquet": parquet_rows,
    ".jsonl": json_rows,
    ".ndjson": json_rows,
    ".json": json_rows,
    ".csv": delimited_rows,
    ".tsv": delimited_rows,
    ".xlsx": spreadsheet_rows,
    ".txt": text_rows,
}


def suffix(path: Path) -> str:
    return (path.with_suffix("") if is_gzipped(path) else path).suffix.lower()


def file_rows(path: Path, request: Request) -> Iterator[Row]:
    if suffix(path) not in READERS:
        raise InputError(
            f"{path} is not a kind of file that can be read. Save it as one of "
            f"{', '.join(READERS)} (each may end in .gz)"
        )
    rows, names = READERS[suffix(path)](path, request), request.class_names
    if not names or suffix(path) == ".parquet":  # which has names of its own too
        return rows
    request.plan.choose(FROM_THE_CARD)
    return (row._replace(fields=with_class_names(row.fields, names)) for row in rows)
