"""Opening an artifact for the job that the settings name."""

from pathlib import Path
from typing import NamedTuple

from tensorcode.artifacts.hub import find_artifact
from tensorcode.artifacts.manifest import Manifest
from tensorcode.errors import InputError
from tensorcode.lightning.base import AnyModule
from tensorcode.tools.base import PretrainedModule
from tensorcode.tools.loading import load_tool

from ..configuration.settings import ArtifactSettings
from ..configuration.targets import build, target_of
from ..processes.hardware import device_type, prepare_process
from ..run.data import data_for, tell_reading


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


def ready_to_evaluate(settings: ArtifactSettings) -> tuple[Path, AnyModule]:
    """The artifact's folder, and its module with the data attached."""
    data = data_for(settings, Manifest.read(find_artifact(settings.artifact)).extras)
    told = tell_reading(data)
    folder, tool, _ = open_artifact(settings)
    module: AnyModule = build(settings.module, "module", tool)
    module.to(tool.device).eval().use(data)
    tell_reading(data, told)
    return folder, module
