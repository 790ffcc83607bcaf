"""Load an artifact without knowing which tool it holds."""

from importlib import import_module
from typing import Any

import torch

from tensorcode import checks
from tensorcode.artifacts.hub import find_artifact
from tensorcode.artifacts.manifest import MANIFEST, Manifest
from tensorcode.files import PathLike, blaming
from tensorcode.tools.base import PretrainedModule

# A closed list: a manifest can choose among these classes and no others.
KNOWN_TOOLS = (
    "tensorcode.tools.investigator.Investigator",
    "tensorcode.tools.decision.Decision",
    "tensorcode.tools.planner.Planner",
    "tensorcode.tools.chatbot.Chatbot",
    "tensorcode.tools.scene.Scene",
    "tensorcode.agent.Agent",
)


def load_tool(source: PathLike, *, device: str | torch.device = "cpu") -> PretrainedModule:
    """Load whichever tool an artifact holds.

    Args:
        source: An artifact's folder or Hub id.
        device: Where the weights go.
    """
    folder = find_artifact(source)
    identity = Manifest.read(folder).tool
    with blaming(folder / MANIFEST):
        kind: type[PretrainedModule] = tool_class(identity)
    return kind.from_pretrained(folder, device=device)


def tool_class(identity: str) -> Any:
    module, _, name = checks.choice(identity, "tool", KNOWN_TOOLS).rpartition(".")
    return getattr(import_module(module), name)
