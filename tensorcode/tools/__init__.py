"""The public tools. Each is imported on first use, so one tool never pays for another."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tensorcode.tools.base import PretrainedModule
    from tensorcode.tools.chatbot import Chatbot
    from tensorcode.tools.decision import Decision
    from tensorcode.tools.investigator import Investigator
    from tensorcode.tools.loading import load_tool
    from tensorcode.tools.planner import Planner
    from tensorcode.tools.scene import Scene

__all__ = [
    "Chatbot",
    "Decision",
    "Investigator",
    "Planner",
    "PretrainedModule",
    "Scene",
    "load_tool",
]
_MODULES = {"PretrainedModule": "base", "load_tool": "loading"}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES.get(name, name.lower())}"), name)
