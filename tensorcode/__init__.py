"""Train, evaluate and export TensorCode tools."""

from typing import NoReturn

from tensorcode.errors import left_out

__version__ = "0.3.0"


def __getattr__(name: str) -> NoReturn:
    if name in ("trace", "Trace", "InputRef", "OutputRef"):
        raise ImportError(left_out(f"tensorcode.{name}"))
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
