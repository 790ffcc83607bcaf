"""Expected failures end in one message and a non-zero status, without a trace."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from tensorcode.errors import TensorCodeError

_OUT_OF_MEMORY = (
    "out of memory. Set a smaller micro_batch_size (results stay the same), or shorten the texts "
    "with the token limits under `model`, and run the command again."
)


def explanation(error: BaseException) -> str | None:
    """What to tell the user, or None for a fault of ours."""
    if isinstance(error, TensorCodeError):
        return str(error)
    exhausted = "out of memory" in str(error) or "can't allocate memory" in str(error)
    if isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and exhausted):
        return _OUT_OF_MEMORY
    if isinstance(error, OSError) and error.filename:
        return (
            f"{error.filename}: {error.strerror}. Check the path, its permissions and free space."
        )
    if isinstance(error, OSError) or type(error).__name__ == "MisconfigurationException":
        return str(error)
    return None


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        raise SystemExit(130) from None
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise SystemExit(141) from None
    except Exception as error:
        message = explanation(error)
        if message is None or os.environ.get("TENSORCODE_TRACE"):
            raise
        print(f"error: {message}", file=sys.stderr)
        raise SystemExit(1) from None
