"""Opening an artifact for the job that the settings name."""

from pathlib import Path
from typing import NamedTuple

from tensorcode.artifacts.hub import find_artifact
from tensorcode.errors import InputError
from tensorcode.lightning.base import AnyModule
from tensorcode.tools.base import PretrainedModule
from tensorcode.tools.loading import load_tool

from ..configuration.settings import ArtifactSettings
from ..configuration.targets import target_of
from ..processes.hardware import device_type, prepare_process


class Opened(NamedTuple):
    folder: Path
    tool: PretrainedModule
    module_class: type[AnyModule]


def open_artifact(settings: ArtifactSettings) -> Opened:
    prepare_process()
    folder, device = find_artifact(settings.artifact), device_type(settings.trainer.accelerator)
    module_class, _ = target_of(settings.module, "module")
    wanted = module_class.tool_class
    is_ours = wanted.identity().startswith("tensorcode.")
    tool = (load_tool if is_ours else wanted.from_pretrained)(folder, device=device)
    if not isinstance(tool, wanted):
        raise InputError(
            f"tool={settings.job} does not fit the {type(tool).__name__} in {folder}; "
            "leave `tool` out"
        )
    return Opened(folder, tool, module_class)
