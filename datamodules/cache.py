"""Prepared data on disk, keyed by everything that it was made from."""

import gc
import inspect
import os
import shutil
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import tensorcode
from tensorcode.artifacts.folder import locked
from tensorcode.checks import Json
from tensorcode.errors import RunError
from tensorcode.files import file_sha256, fingerprint, read_json, write_json

_FACTS = "facts.json"


def cache_root() -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("TENSORCODE_CACHE") or home / "tensorcode").expanduser()


def code_fingerprint(data: object) -> str:
    """Changes with a release, and with an edit to the DataModule or to this package."""
    owner: Any = type(data)
    return _fingerprint_of(owner)


@cache
def _fingerprint_of(owner: type) -> str:
    files = set(Path(__file__).parent.rglob("*.py"))
    for base in owner.__mro__:
        module = inspect.getmodule(base)
        if file := getattr(module, "__file__", None):
            files.add(Path(file))
    return fingerprint(
        [tensorcode.__version__, owner.__qualname__, sorted(map(file_sha256, files))]
    )


def prepared(root: Path, key: Any, prepare: Callable[[Path], Json]) -> tuple[Path, Json]:
    """The folder that `prepare` filled and the facts that it returned, made at most once.

    Ranks and jobs on one machine wait for whichever of them came first.
    """
    folder = root / fingerprint(key)[:32]
    try:
        root.mkdir(mode=0o700, parents=True, exist_ok=True)  # it holds copies of the user's data
        folder.mkdir(exist_ok=True)
    except OSError as error:
        raise RunError(
            f"the cache {root} cannot be used: {error.strerror}. "
            "Set TENSORCODE_CACHE or data.cache_dir to a folder that you can write to."
        ) from None
    with locked(folder):
        if not (folder / _FACTS).is_file():
            gc.freeze()  # or each chunk of records sets off a scan of all that torch imported
            try:
                _empty(folder)
                write_json(folder / _FACTS, prepare(folder))
            except BaseException:
                _empty(folder)
                raise
            finally:
                gc.unfreeze()
    return folder, read_json(folder / _FACTS)


def _empty(folder: Path) -> None:
    for path in folder.iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()
