"""`tensorcode export`: write an artifact in a format that another runtime loads."""

from omegaconf import DictConfig

from tensorcode.checks import Json

from ..configuration.invocation import Invocation
from ..configuration.settings import Settings
from ..exports.settings import ExportSettings
from ..run.folder import RunFolder


def run(config: DictConfig) -> None:
    export(ExportSettings.of(config))


def export(settings: ExportSettings) -> Json:
    from ..exports import exporting  # only once the settings are known to be good

    return exporting.export(settings)


def export_run(settings: Settings) -> None:
    """A finished run's artifact, measured on its test rows or else on its validation rows."""
    folder = RunFolder(settings.output_dir)
    name = "-".join(filter(None, [settings.export_format, settings.quantize]))
    given = {"tool": settings.job, "format": settings.export_format, "quantize": settings.quantize}
    given |= {"artifact": str(folder.artifact), "output": str(folder.path / name)}
    # The job's own defaults: the run's module would add adapters or mine negatives again.
    usual = ExportSettings.of(Invocation.of_keywords("export", given).compose()).plain
    unused = {"train": None, "val": None} if settings.data["test"] is not None else {}
    export(ExportSettings.of(usual | {"data": settings.data | unused, "gates": settings.gates}))
