"""Opening an artifact for the job that the settings name."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from tensorcode.artifacts.hub import find_artifact
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.tools.base import PretrainedModule
from tensorcode.tools.loading import load_tool

from ..configuration.settings import target_of
from ..processes.hardware import device_type, prepare_process

if TYPE_CHECKING:
    from tensorcode.lightning.base import ToolModule


class Opened(NamedTuple):
    folder: Path
    tool: PretrainedModule
    module_class: "type[ToolModule[Any]]"


def open_artifact(settings: Json) -> Opened:
    folder = find_artifact(settings["artifact"])
    module_class, _ = target_of(settings["module"], "module")
    return Opened(folder, open_tool(folder, module_class.tool_class, settings), module_class)


def open_tool(folder: Path, tool_class: type[PretrainedModule], settings: Json) -> PretrainedModule:
    prepare_process()
    device = device_type(settings["trainer"])
    if not tool_class.identity().startswith("tensorcode."):  # the user's own
        return tool_class.from_pretrained(folder, device=device)
    tool = load_tool(folder, device=device)
    if not isinstance(tool, tool_class):
        raise InputError(
            f"tool={settings['job']} does not fit the {type(tool).__name__} in {folder}; "
            "leave `tool` out"
        )
    return tool
