"""Parquet files, a batch of rows at a time."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tensorcode.errors import InputError

from .columns import Columns, Row
from .streams import check_expansion, open_seekable

_BATCH_ROWS = 256


def _class_names(schema: Any) -> dict[str, dict[int, str]]:
    """The names of the integer labels in a file that `datasets` wrote."""
    metadata = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    return {
        column: dict(enumerate(feature["names"]))
        for column, feature in metadata.get("info", {}).get("features", {}).items()
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
    }


def _without_nulls(value: Any) -> Any:
    """Parquet gives every object every key; those that it was written without are null."""
    if type(value) is dict:
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if type(value) is list else value


def _records(path: Path, file: Any) -> Iterator[dict[str, Any]]:
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    check_expansion(path, path.stat().st_size, sum(group.total_byte_size for group in groups))
    class_names = _class_names(file.schema_arrow)
    for batch in file.iter_batches(_BATCH_ROWS, use_threads=False):
        for fields in batch.to_pylist(maps_as_pydicts="strict"):
            for column in class_names.keys() & fields.keys():
                fields[column] = class_names[column].get(fields[column])  # -1 is "no label".
            yield _without_nulls(fields)


def parquet_rows(path: Path, wanted: Columns) -> Iterator[Row]:
    import pyarrow
    import pyarrow.parquet

    with open_seekable(path) as stream:
        try:
            file = pyarrow.parquet.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
            for number, fields in enumerate(_records(path, file), 1):
                yield Row(fields, f"{path}, row {number}", True)
        except InputError:
            raise
        except (pyarrow.ArrowException, ValueError, LookupError, OverflowError) as error:
            raise InputError(f"{path} is not a readable Parquet file ({error})") from None
