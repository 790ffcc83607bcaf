"""The commands, and `train`, `evaluate`, `predict` and `export` as functions."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .functions import evaluate, export, predict, train

__all__ = ["evaluate", "export", "predict", "train"]


def __getattr__(name: str) -> Any:  # so that `tensorcode --help` imports none of it
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(".functions", __name__), name)
