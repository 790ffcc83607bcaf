"""Files' digests, and the check that what was read afterwards is what was hashed."""

import time
from pathlib import Path

from tensorcode.errors import InputError
from tensorcode.files import file_sha256

from .streams import open_bytes

# A file that was written this recently can change again without its times showing it.
_TIME_RESOLUTION = 2 * 10**9


def changed(path: object) -> InputError:
    return InputError(f"{path} changed while it was being read. Run the command again")


class Digests:
    def __init__(self) -> None:
        self._taken: dict[Path, tuple[tuple[int, ...], str, bool]] = {}

    def of(self, path: Path) -> str:
        if path not in self._taken:
            with open_bytes(path):  # Explains an unreadable file.
                stamp = _stamp(path)
                is_fresh = time.time_ns() - max(stamp[:2]) < _TIME_RESOLUTION
                self._taken[path] = stamp, file_sha256(path), is_fresh
        return self._taken[path][1]

    def refuse_changes(self) -> None:
        """Or one content's records would be cached under another's digest."""
        for path, (stamp, digest, is_fresh) in self._taken.items():
            with open_bytes(path):
                if _stamp(path) != stamp or (is_fresh and file_sha256(path) != digest):
                    raise changed(path)


def _stamp(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_mtime_ns, status.st_ctime_ns, status.st_ino, status.st_size
