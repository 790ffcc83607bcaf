"""Data in memory as a file in the cache, so that it is checked, hashed and resumed as any other."""

import json
import math
import os
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.files import cache_root, file_sha256

from ..datamodules.cache import prepared


def as_file(source: Any, role: str, settings: Json) -> Any:
    """A path stays as it is. In messages about any other data, a line's number is its row's."""
    is_path = isinstance(source, str | os.PathLike)
    if source is None or is_path:
        return source and os.fspath(source)
    if isinstance(source, list | tuple) and source and all(_is_path(one, role) for one in source):
        return list(map(os.fspath, source))
    with tempfile.TemporaryDirectory() as scratch:
        if hasattr(source, "features"):  # Parquet keeps a Dataset's class names and images
            source.to_parquet(file := Path(scratch) / f"{role}.parquet")
        else:
            _write_lines(_rows(source, role), file := Path(scratch) / f"{role}.jsonl")

        def keep(folder: Path) -> Json:
            shutil.move(file, folder)
            return {}

        root = settings.get("data", {}).get("cache_dir") or cache_root()
        return str(prepared(Path(root), [file.name, file_sha256(file)], keep)[0] / file.name)


def _is_path(item: Any, role: str) -> bool:
    """In a list to predict on, a string is always a text."""
    may_name_file = isinstance(item, str) and role != "input"
    return isinstance(item, os.PathLike) or (may_name_file and os.path.exists(item))  # noqa: PTH110


def _rows(source: Any, role: str) -> Iterable[Any]:
    if hasattr(source, "isna"):  # pandas, which has several ways to say that a cell is empty
        cells = source.astype(object).where(source.notna(), None)
        return cells.to_dict("records") if hasattr(source, "columns") else cells.tolist()  # type: ignore[no-any-return]
    if isinstance(source, Mapping) or not isinstance(source, Iterable):
        raise checks.refusal(role, "a path, a list of dicts, a DataFrame or a Dataset", source)
    return source


def _write_lines(rows: Iterable[Any], path: Path) -> None:
    with path.open("w", encoding="utf-8") as file:
        for row in rows:
            fields = row if isinstance(row, Mapping) else {"text": row}
            given = {
                k: None if isinstance(v, float) and math.isnan(v) else v for k, v in fields.items()
            }
            file.write(json.dumps(given, default=_plain) + "\n")


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)
