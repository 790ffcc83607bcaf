"""The `logger` group: Weights & Biases, TensorBoard or any other Lightning logger, on rank 0."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger, WandbLogger

from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.lightning.contract import Details

from ..configuration.settings import Settings
from ..configuration.targets import build, target_of
from .folder import RunFolder


@contextmanager
def tracked(settings: Settings, folder: RunFolder, run_id: str) -> Iterator[list[Logger]]:
    if not settings.logger:
        yield []
        return
    section = {"save_dir": str(folder.path)} | settings.logger
    if issubclass(target_of(section, "logger")[0], WandbLogger):
        name = section.get("name") or folder.path.resolve().name
        with _wandb_run(
            {"id": run_id, "config": settings.plain} | section | {"name": name}
        ) as logger:
            yield [logger]
        return
    try:
        logger = build(section, "logger")
    except ModuleNotFoundError as error:
        raise InputError(f"this logger's package is not installed: {error}") from None
    logger.log_hyperparams(settings.plain)
    try:
        yield [logger]
    finally:
        logger.finalize("finished")


@contextmanager
def _wandb_run(section: Json) -> Iterator[WandbLogger]:
    """Lightning never ends its run, and the next job of a sweep would log into it."""
    import wandb

    try:
        logger: WandbLogger = build(section, "logger")
        run = logger.experiment
    except (wandb.Error, TypeError, ValueError) as error:
        raise InputError(
            f"Weights & Biases cannot start: {error}\nRun `wandb login` or set logger.mode=offline."
        ) from None
    try:
        yield logger
    finally:
        run.finish(exit_code=int(sys.exception() is not None))


def log_results(loggers: Sequence[Logger], record: Json, details: Details) -> None:
    titles = {"metrics": "final", "baselines": "baseline", "ablations": "ablation"}
    values = {
        f"{title}/{row}/{name}": value
        for section, title in titles.items()
        for row, metrics in record[section].items()
        for name, value in metrics.items()
    }
    for logger in loggers:
        logger.log_metrics(values, record["training"]["steps"])
        if isinstance(logger, WandbLogger) and details.mistakes:
            rows: list[list[Any]] = [list(mistake.values()) for mistake in details.mistakes]
            logger.log_table("mistakes", list(details.mistakes[0]), rows)


def log_artifact(loggers: Sequence[Logger], artifact: Path) -> None:
    for logger in loggers:
        if isinstance(logger, WandbLogger):
            logger.experiment.log_artifact(artifact, f"model-{logger.version}", type="model")
