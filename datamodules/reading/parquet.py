"""Parquet files, a batch of rows at a time."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tensorcode.errors import InputError

from .class_names import FROM_THE_CARD, class_names_of, with_class_names
from .request import Request
from .rows import Row
from .streams import check_expansion, open_seekable

_BATCH_ROWS = 256


def _without_nulls(value: Any) -> Any:
    """Parquet gives every object every key; those that it was written without are null."""
    if type(value) is dict:
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if type(value) is list else value


def _records(path: Path, file: Any, request: Request) -> Iterator[dict[str, Any]]:
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    check_expansion(path, path.stat().st_size, sum(group.total_byte_size for group in groups))
    metadata = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
    own = class_names_of(metadata.get("info", {}).get("features", {}))
    if request.class_names.keys() - own.keys():
        request.plan.choose(FROM_THE_CARD)
    class_names = {**request.class_names, **own}
    for batch in file.iter_batches(_BATCH_ROWS, use_threads=False):
        for fields in batch.to_pylist(maps_as_pydicts="strict"):
            yield _without_nulls(with_class_names(fields, class_names))


def parquet_rows(path: Path, request: Request) -> Iterator[Row]:
    import pyarrow
    import pyarrow.parquet

    with open_seekable(path) as stream:
        try:
            file = pyarrow.parquet.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
            names = tuple(file.schema_arrow.names)
            for number, fields in enumerate(_records(path, file, request), 1):
                yield Row(fields, f"{path}, row {number}", True, names)
        except InputError:
            raise
        except (pyarrow.ArrowException, ValueError, LookupError, OverflowError) as error:
            raise InputError(f"{path} is not a readable Parquet file ({error})") from None
