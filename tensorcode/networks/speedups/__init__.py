"""Optional speed-ups, and the one switch for them all. Each computes what the plain way does."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

# One value for the process, as a backward pass may recompute activations on another thread.
_enabled = os.environ.get("TENSORCODE_SPEEDUPS") != "0"


def enabled() -> bool:
    return _enabled


@contextmanager
def switched_off() -> Iterator[None]:
    global _enabled
    before, _enabled = _enabled, False
    try:
        yield
    finally:
        _enabled = before
