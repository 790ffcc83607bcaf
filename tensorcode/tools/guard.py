"""A lock for objects that users copy and pickle."""

import threading
from typing import Any


class Guard:
    """Re-entrant. A copy gets a lock of its own."""

    def __init__(self) -> None:
        self._lock = threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()
