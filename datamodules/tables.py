"""Columns of numbers and of uneven rows: written as a stream, then memory-mapped."""

import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from tensorcode.networks.batches import Array, Ragged, offsets_of


def text_column(texts: Sequence[str]) -> Ragged:
    encoded = [text.encode() for text in texts]
    lengths = np.fromiter(map(len, encoded), np.int64, len(encoded))
    return Ragged(np.frombuffer(b"".join(encoded), np.uint8), offsets_of(lengths))


class TableWriter:
    """Appends chunks of rows, and ends as one Arrow batch so that a column is one flat array."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._scratch = Path(tempfile.mkdtemp(dir=path.parent))
        self._types: dict[str, np.dtype[Any]] = {}
        self._lengths: dict[str, list[Array]] = {}

    def append(self, **columns: Array | Ragged) -> None:
        for name, column in columns.items():
            values = column.values if isinstance(column, Ragged) else column
            if isinstance(column, Ragged):
                self._lengths.setdefault(name, []).append(column.lengths)
            # Arrow packs booleans into bits, which NumPy could not map.
            kind = self._types.setdefault(
                name, np.dtype("u1") if values.dtype == bool else values.dtype
            )
            with (self._scratch / name).open("ab") as file:
                values.astype(kind, copy=False).tofile(file)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        try:
            if failure is None:
                batch = pa.record_batch({name: self._column(name) for name in self._types})
                with pa.ipc.new_stream(str(self.path), batch.schema) as stream:
                    stream.write_batch(batch)
        finally:
            shutil.rmtree(self._scratch, ignore_errors=True)

    def _column(self, name: str) -> pa.Array:
        data = pa.memory_map(str(self._scratch / name)).read_buffer()
        values = _as_arrow(data, self._types[name])
        if name not in self._lengths:
            return values
        offsets = offsets_of(np.concatenate(self._lengths[name]))
        return pa.LargeListArray.from_arrays(
            _as_arrow(pa.py_buffer(offsets), offsets.dtype), values
        )


# Arrow's own conversions import pandas, which takes longer than a small table's whole fit.
def _as_arrow(data: pa.Buffer, kind: np.dtype[Any]) -> pa.Array:
    return pa.Array.from_buffers(
        pa.from_numpy_dtype(kind), data.size // kind.itemsize, [None, data]
    )


def _as_numpy(column: pa.Array) -> Array:
    kind = {"float": "f4", "double": "f8", "halffloat": "f2"}.get(
        str(column.type), str(column.type)
    )
    return np.frombuffer(column.buffers()[1] or b"", kind, len(column))


class Table:
    """`table.array(name)` and `table.ragged(name)` are views of the file, not copies."""

    def __init__(self, path: Path) -> None:
        self.path = path
        batch = pa.ipc.open_stream(pa.memory_map(str(path))).read_next_batch()
        self._rows: int = batch.num_rows
        self._arrays: dict[str, Array] = {}
        self._raggeds: dict[str, Ragged] = {}
        for name, column in zip(batch.schema.names, batch.columns, strict=True):
            if pa.types.is_large_list(column.type):
                self._raggeds[name] = Ragged(_as_numpy(column.values), _as_numpy(column.offsets))
            else:
                self._arrays[name] = _as_numpy(column)

    def __reduce__(self) -> tuple[type[Self], tuple[Path]]:
        return type(self), (self.path,)  # a worker maps the file again

    def __len__(self) -> int:
        return self._rows

    def array(self, name: str) -> Array:
        return self._arrays[name]

    def ragged(self, name: str) -> Ragged:
        return self._raggeds[name]


def open_tables(folder: Path) -> Mapping[str, Table]:
    return {path.stem: Table(path) for path in folder.glob("*.arrow")}
