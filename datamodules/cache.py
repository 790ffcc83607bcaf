"""Prepared data on disk, keyed by everything that it was made from."""

import errno
import gc
import inspect
import os
import shutil
import uuid
from collections import OrderedDict
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Any

import tensorcode
from tensorcode.artifacts.folder import locked
from tensorcode.checks import Json
from tensorcode.errors import InputError, RunError, TensorCodeError
from tensorcode.files import file_sha256, fingerprint, read_json, write_json

_FACTS, _LOCKS = "facts.json", ".locks"
_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_DEFAULT_GIGABYTES = 20
_MOST_IN_USE = 64  # each holds a file open, and a run needs about ten
_in_use: OrderedDict[Path, ExitStack] = OrderedDict()


def code_fingerprint(data: object) -> str:
    """Changes with a release, and with an edit to the DataModule or to this package."""
    owner: Any = type(data)
    # A class from a notebook or a function has no file that tells of an edit, so it shares nothing.
    return _fingerprint_of(owner) or str(vars(data).setdefault("_unshared", uuid.uuid4().hex))


@cache
def _fingerprint_of(owner: type) -> str | None:
    files = set(Path(__file__).parent.rglob("*.py"))
    for base in owner.__mro__[:-1]:
        file = getattr(inspect.getmodule(base), "__file__", None)
        if file is None or base.__module__ == "__main__" or "<locals>" in base.__qualname__:
            return None
        files.add(Path(file))
    return fingerprint(
        [tensorcode.__version__, owner.__qualname__, sorted(map(file_sha256, files))]
    )


def prepared(root: Path, key: Any, prepare: Callable[[Path], Json]) -> tuple[Path, Json]:
    """The folder that `prepare` filled and the facts that it returned, made at most once.

    Ranks and jobs wait for whichever of them came first. A damaged entry is made again.
    """
    folder = root / fingerprint(key)[:32]
    try:
        root.mkdir(mode=0o700, parents=True, exist_ok=True)  # it holds copies of the user's data
        (root / _LOCKS).mkdir(exist_ok=True)
        _keep_from_eviction(folder)
    except OSError as error:
        raise _unusable(root, error) from None
    with locked(_lock(folder, "making")):
        if (facts := _stored_facts(folder)) is None:
            facts = _made(folder, prepare)
            _evict(root)
    return folder, facts


def _unusable(root: Path, error: OSError) -> RunError:
    return RunError(
        f"the cache {root} cannot be used: {error.strerror or error}. Set TENSORCODE_CACHE or "
        "data.cache_dir to a folder that you can write to, or free some space."
    )


def _lock(folder: Path, purpose: str) -> Path:
    return folder.parent / _LOCKS / f"{folder.name}.{purpose}"


def _keep_from_eviction(folder: Path) -> None:
    if folder not in _in_use:
        held = ExitStack()
        held.enter_context(locked(_lock(folder, "using"), shared=True))
        _in_use[folder] = held
    _in_use.move_to_end(folder)
    if len(_in_use) > _MOST_IN_USE:
        _in_use.popitem(last=False)[1].close()


def _sizes(folder: Path) -> dict[str, int]:
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != _FACTS)
    return {path.relative_to(folder).as_posix(): path.stat().st_size for path in files}


def _stored_facts(folder: Path) -> Json | None:
    with suppress(TensorCodeError):
        stored = read_json(folder / _FACTS)
        if stored.get("sizes") == _sizes(folder):
            (folder / _FACTS).touch()  # its time is that of the latest use
            return dict(stored["facts"])
    return None


def _made(folder: Path, prepare: Callable[[Path], Json]) -> Json:
    shutil.rmtree(folder, ignore_errors=True)
    gc.freeze()  # or each chunk of records sets off a scan of all that torch imported
    try:
        folder.mkdir()
        write_json(folder / _FACTS, {"facts": prepare(folder), "sizes": _sizes(folder)})
    except BaseException as error:
        shutil.rmtree(folder, ignore_errors=True)
        # NumPy reports a short write without its number.
        if isinstance(error, OSError) and (error.errno in _FULL or "written" in str(error)):
            raise _unusable(folder.parent, error) from None
        raise
    finally:
        gc.unfreeze()
    return dict(read_json(folder / _FACTS)["facts"])


def _evict(root: Path) -> None:
    """Over the limit, the entries that were used longest ago go, unless a process has them."""
    try:
        room = float(os.environ.get("TENSORCODE_CACHE_GB", _DEFAULT_GIGABYTES)) * 1e9
    except ValueError as error:
        raise InputError(f"TENSORCODE_CACHE_GB must be a number: {error}") from None
    entries = []
    for facts in root.glob(f"{'[0-9a-f]' * 32}/{_FACTS}"):
        with suppress(OSError):  # another job may be evicting it
            entries.append(
                (facts.stat().st_mtime, sum(_sizes(facts.parent).values()), facts.parent)
            )
    for _, size, folder in sorted(entries, reverse=True):
        room -= size
        if room < 0 and folder not in _in_use:
            with suppress(BlockingIOError), locked(_lock(folder, "using"), wait=False):
                shutil.rmtree(folder, ignore_errors=True)
