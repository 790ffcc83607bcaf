"""Replace a set of files in a folder all at once, without touching the folder or its other files.

New files are written to a staging folder. Renaming that folder commits the save; its files then
move into place one by one. A reader prefers committed files, so after a kill at any moment it
sees either the old set or the new one, and the next save finishes or discards what was left.
"""

import json
import os
import shutil
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from tensorcode.errors import InputError
from tensorcode.files import flush, read_json

STAGING = ".tensorcode-staging"
COMMITTED = ".tensorcode-committed"
OBSOLETE_LIST = ".obsolete.json"


def inside_name(name: object) -> str:
    """A relative file name that cannot leave its folder."""
    if not isinstance(name, str) or not name or "\0" in name or "\\" in name or ":" in name:
        raise InputError(f"{name!r:.80} is not a file name")
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or not path.parts:
        raise InputError(f"file name {name!r:.80} points outside the artifact")
    return name


def current_file(folder: Path, name: str) -> Path:
    committed = folder / COMMITTED / inside_name(name)
    return committed if committed.is_file() else folder / name


@contextmanager
def locked(path: Path, *, shared: bool = False, wait: bool = True) -> Iterator[None]:
    """Lock a folder, or a file that is made if need be. On NFS, only a file's lock is shared."""
    if sys.platform == "win32":
        yield
        return
    import fcntl

    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR | os.O_CREAT, 0o666)
    try:
        kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        fcntl.flock(descriptor, kind if wait else kind | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


def replace_files(folder: Path, write: Callable[[Path], Collection[str]]) -> None:
    """Call `write(staging)`, which returns the names of old files to delete, and commit."""
    folder.mkdir(parents=True, exist_ok=True)
    staging = folder / STAGING
    with locked(folder):
        _finish_commit(folder)
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir()
        try:
            obsolete = [name for name in write(staging) if not (staging / name).exists()]
            (staging / OBSOLETE_LIST).write_text(json.dumps(obsolete), encoding="utf-8")
            for file in _files(staging):
                if (folder / file.relative_to(staging)).is_dir():
                    raise InputError(f"{folder / file.relative_to(staging)} is a folder")
                flush(file)
            staging.rename(folder / COMMITTED)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
        _finish_commit(folder)


def _files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


def _finish_commit(folder: Path) -> None:
    committed = folder / COMMITTED
    if not committed.is_dir() or committed.is_symlink():
        return
    if (committed / OBSOLETE_LIST).is_file():
        for name in read_json(committed / OBSOLETE_LIST):
            old = folder / inside_name(name)
            if old.parent.resolve().is_relative_to(folder.resolve()):
                old.unlink(missing_ok=True)
                if old.parent != folder and old.parent.is_dir() and not any(old.parent.iterdir()):
                    old.parent.rmdir()
        (committed / OBSOLETE_LIST).unlink()
    for file in _files(committed):
        target = folder / file.relative_to(committed)
        target.parent.mkdir(parents=True, exist_ok=True)
        file.replace(target)
    shutil.rmtree(committed)
