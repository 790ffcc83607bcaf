"""Expected failures end in one message and a non-zero status, without a trace."""

import os
import re
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from tensorcode.errors import TensorCodeError, is_out_of_memory

TERMINATED = 128 + signal.SIGTERM
_LOST_PEER = re.compile(r"Connection (closed|reset) by peer|Broken pipe|remote process exited")
_OUT_OF_MEMORY = (
    "out of memory. Set a smaller micro_batch_size (results stay the same), or lower the sizes "
    "and token limits under `model`, or choose a smaller foundation, and run the command again."
)


def explanation(error: BaseException) -> str | None:
    """What to tell the user, or None for a fault of ours."""
    if isinstance(error, TensorCodeError):
        return str(error)
    if is_out_of_memory(error):
        return _OUT_OF_MEMORY
    if isinstance(error, RuntimeError) and _LOST_PEER.search(str(error)):
        return "another rank has stopped; its own output says why."
    if type(error).__name__ in ("DistNetworkError", "DistStoreError"):
        return f"the ranks cannot meet; check MASTER_ADDR and MASTER_PORT. {error!s:.300}"
    if isinstance(error, OSError) and error.filename:
        return (
            f"{error.filename}: {error.strerror}. Check the path, its permissions and free space."
        )
    if isinstance(error, OSError) or type(error).__name__ == "MisconfigurationException":
        return str(error)
    return None


@contextmanager
def _exiting_on_sigterm() -> Iterator[None]:
    """By an exception, so that half-written files are removed and ranks are stopped."""

    def leave(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # `timeout` sends it twice
        raise SystemExit(TERMINATED)

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, leave))
        yield


@contextmanager
def explained() -> Iterator[None]:
    try:
        with _exiting_on_sigterm():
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
