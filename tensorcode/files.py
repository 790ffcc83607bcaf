"""Atomic writes, strict JSON and digests: the basis of every stored format."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tensorcode import checks
from tensorcode.errors import InputError, NotFoundError
from tensorcode.limits import MAX_JSON_FILE_BYTES

PathLike = str | os.PathLike[str]
PARTIAL_SUFFIX = ".partial"


def cache_root() -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("TENSORCODE_CACHE") or home / "tensorcode").expanduser()


def flush(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` if the block succeeds."""
    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(f".{target.name:.100}.{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}")
    try:
        yield scratch
        flush(scratch)
        if target.exists():
            scratch.chmod(target.stat().st_mode)
        scratch.replace(target)
    except OSError as error:
        if str(error.filename) == str(scratch):  # a name that the user has never seen
            error.filename = str(path)
        raise
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: PathLike, content: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(content, encoding="utf-8")


def json_text(value: Any) -> str:
    return json.dumps(value, indent=2, allow_nan=False) + "\n"


def write_json(path: PathLike, value: Any) -> None:
    write_text(path, json_text(value))


def read_json(path: PathLike) -> Any:
    """The finite, boundedly nested JSON data in a file."""
    file = Path(path)
    if not file.is_file():
        raise NotFoundError(f"{file}: no such file")
    if file.stat().st_size > MAX_JSON_FILE_BYTES:
        raise InputError(f"{file} is over the limit of {MAX_JSON_FILE_BYTES // 2**20} MiB")
    try:
        return checks.plain(json.loads(file.read_bytes()), "the file")
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is not valid JSON: {error}") from None


@contextmanager
def blaming(place: object) -> Iterator[None]:
    """Put a file, line or row in front of any input error raised in the block."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def fingerprint(value: Any, *, compact: bool = False) -> str:
    """The SHA-256 of JSON data, as sessions and proposals record it."""
    separators = (",", ":") if compact else (", ", ": ")
    encoded = json.dumps(value, sort_keys=True, separators=separators)
    return hashlib.sha256(encoded.encode()).hexdigest()


def file_sha256(path: PathLike) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
