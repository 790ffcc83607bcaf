"""A file's bytes and text, gzipped or not, within the limits on size."""

import gzip
import io
import json
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

from tensorcode.errors import InputError
from tensorcode.limits import MAX_EXPANSION, MAX_RECORD_BYTES


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def too_large(place: str, limit: int = MAX_RECORD_BYTES) -> InputError:
    return InputError(f"{place}: the record is over the limit of {limit // 2**20} MiB")


def check_expansion(path: Path, packed: int, unpacked: int) -> None:
    if unpacked > MAX_RECORD_BYTES + MAX_EXPANSION * packed:
        raise InputError(
            f"{path} unpacks to over {MAX_EXPANSION} times its size, which is the limit. "
            "If you trust it, save it uncompressed"
        )


class _Unpacked(io.RawIOBase):
    def __init__(self, path: Path, packed: IO[bytes]) -> None:
        self._path, self._packed, self._file = path, packed, gzip.GzipFile(fileobj=packed)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._file.readinto(buffer)
        check_expansion(self._path, self._packed.tell(), self._file.tell())
        return count


@contextmanager
def open_bytes(path: Path) -> Iterator[io.BufferedReader]:
    try:
        with path.open("rb") as file:
            yield io.BufferedReader(_Unpacked(path, file), 2**16) if is_gzipped(path) else file
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} cannot be read: {error}") from None


@contextmanager
def open_seekable(path: Path) -> Iterator[IO[bytes]]:
    with open_bytes(path) as file:
        if not is_gzipped(path):
            yield file
            return
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(file, copy)
            yield copy


@contextmanager
def open_text(path: Path, encoding: str | None = None) -> Iterator[IO[str]]:
    """Text with its line ends as written. With no `encoding` it is UTF-8 or UTF-16."""
    with open_bytes(path) as file:
        try:
            yield io.TextIOWrapper(
                file, encoding or json.detect_encoding(file.peek(4)[:4]), newline=""
            )
        except UnicodeError as error:
            near = ""
            if isinstance(error, UnicodeDecodeError):
                near = f" (near {error.object[max(error.start - 20, 0) : error.end + 10]!r})"
            raise InputError(
                f"{path} is not {encoding or 'UTF-8'} text{near}. Save it as UTF-8, or name its "
                "encoding, as in data.encoding=cp1252"
            ) from None


def lines(path: Path, encoding: str | None = None) -> Iterator[str]:
    with open_text(path, encoding) as file:
        for number, line in enumerate(iter(partial(file.readline, MAX_RECORD_BYTES + 1), ""), 1):
            if len(line) > MAX_RECORD_BYTES:
                raise too_large(f"{path}, line {number}")
            yield line
