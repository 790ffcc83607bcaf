"""Lightning's Trainer, set up for the machine and the run."""

import inspect
import logging
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lightning.fabric.plugins.environments.cluster_environment import ClusterEnvironment
from lightning.fabric.plugins.environments.lightning import LightningEnvironment
from lightning.fabric.plugins.environments.torchelastic import TorchElasticEnvironment
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.fabric.utilities.warnings import PossibleUserWarning
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint, ProgressBar, Timer
from lightning.pytorch.plugins import CheckpointIO, LayerSync, Precision
from lightning.pytorch.strategies import DDPStrategy, ModelParallelStrategy, Strategy
from torch import distributed

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.lightning.base import AnyModule
from tensorcode.lightning.fitting.checkpoint_files import AtomicCheckpointIO
from tensorcode.lightning.fitting.history import HistoryLogger
from tensorcode.lightning.strategies import FusedDDPStrategy, FusedStrategy, ShardedStrategy
from tensorcode.lightning.strategies.fused import ONE_MESSAGE_BYTES

from ..configuration.settings import Settings
from ..configuration.targets import instantiated
from ..processes.hardware import device_type, has_fast_bf16
from ..processes.placement import is_rank, layout_of_ranks

_OURS = {"callbacks", "logger", "enable_checkpointing", "use_distributed_sampler"}


def quieten_lightning() -> None:
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", category=PossibleUserWarning)
    warnings.filterwarnings("ignore", ".*LeafSpec.*")


def make_trainer(settings: Settings, module: AnyModule, ours: Sequence[Callback]) -> Trainer:
    """Our callbacks come after the user's, and so see the weights as those leave them."""
    valid = set(inspect.signature(Trainer).parameters) - _OURS
    options = checks.fields(settings.trainer.plain, "trainer", optional=valid)
    options["accelerator"] = kind = device_type(options["accelerator"])
    if kind == "cpu" and isinstance(options["devices"], list):
        raise InputError("trainer.devices lists GPUs, but this run is on the CPU; give a count")
    if options["precision"] == "auto":
        gains = module.gains_from_bf16() and has_fast_bf16(kind)
        options["precision"] = "bf16-mixed" if gains else 32
    if str(options["precision"]) not in ("32", "32-true", "bf16", "bf16-mixed"):
        raise InputError(
            f"trainer.precision {options['precision']} is not supported: use 32 or bf16-mixed"
        )
    if is_rank():
        options |= layout_of_ranks(options)
    if isinstance(options.get("profiler"), dict):
        options["profiler"] = instantiated(options["profiler"], "trainer.profiler")
    plugins = _plugins(options.pop("plugins", None))
    if any(isinstance(plugin, Precision) for plugin in plugins):
        del options["precision"]
    options["strategy"] = _strategy(options)
    options["max_steps"] = options["max_steps"] or -1
    options["max_epochs"] = options["max_epochs"] or -1  # the run sets it once the data is known
    options.pop("max_time", None)  # Lightning would end the run, where `Checkpoints` pauses it
    theirs = _each_target(settings.callbacks, "callbacks", Callback)
    options["enable_progress_bar"] = _holds(theirs, ProgressBar)  # else ours is shown
    defaults: Json = {"num_sanity_val_steps": 0, "enable_model_summary": False}
    defaults["default_root_dir"] = Path(settings.output_dir).expanduser()
    try:
        return Trainer(
            **defaults | options,
            callbacks=[*theirs, *ours],
            logger=HistoryLogger(module.history) if theirs else False,
            plugins=plugins,
            enable_checkpointing=_holds(theirs, Checkpoint),
            use_distributed_sampler=False,
        )
    except (ValueError, TypeError) as error:
        raise InputError(f"trainer: {error}") from None


def _holds(objects: Sequence[object], kind: type) -> bool:
    return any(isinstance(one, kind) for one in objects)


def _each_target(section: Any, name: str, kind: Any) -> list[Any]:
    """From one target, a list of them, or a mapping of names to them. A null is left out."""
    if isinstance(section, dict) and "_target_" in section:
        section = [section]
    named = (
        enumerate(section) if isinstance(section, list) else checks.fields(section, name).items()
    )
    made = {key: instantiated(one, f"{name}.{key}") for key, one in named if one is not None}
    for key, one in made.items():
        if not isinstance(one, kind):
            raise InputError(f"{name}.{key} is a {type(one).__name__}, which does not belong there")
    return list(made.values())


def _plugins(section: Any) -> list[Any]:
    kinds = Precision | CheckpointIO | ClusterEnvironment | LayerSync
    plugins = _each_target(section or [], "trainer.plugins", kinds)
    if not _holds(plugins, CheckpointIO):
        plugins.append(AtomicCheckpointIO())
    if not _holds(plugins, ClusterEnvironment):
        # Left to itself, Lightning would detect SLURM or MPI and place the ranks again.
        plugins.append(TorchElasticEnvironment() if is_rank() else LightningEnvironment())
    return plugins


def _strategy(options: Json) -> Any:
    name, devices = options["strategy"], options["devices"]
    if isinstance(name, dict):
        return instantiated(name, "trainer.strategy")
    if not is_rank():
        index = devices[0] if isinstance(devices, list) else 0
        return FusedStrategy("cpu" if options["accelerator"] == "cpu" else f"cuda:{index}")
    if name == "fsdp":
        return ShardedStrategy()
    if name in ("auto", "fused"):
        most = ONE_MESSAGE_BYTES if name == "auto" else math.inf
        return FusedDDPStrategy(most, gradient_as_bucket_view=True)
    return DDPStrategy(gradient_as_bucket_view=True)


def describe_strategy(strategy: Strategy) -> str:
    """For the record: the way that steps were really taken."""
    if getattr(strategy, "is_fused", False):
        return "fused"
    if isinstance(strategy, ModelParallelStrategy):
        return "fsdp"
    return "ddp" if isinstance(strategy, DDPStrategy) else "single_device"


def seconds_allowed(settings: Settings) -> float:
    max_time = settings.trainer.plain.get("max_time")
    try:
        return Timer(max_time).time_remaining() or 0.0 if max_time else math.inf
    except (MisconfigurationException, TypeError):
        raise checks.refusal(
            "trainer.max_time", "DD:HH:MM:SS or like {hours: 2}", max_time
        ) from None


@contextmanager
def process_group(trainer: Trainer, module: AnyModule) -> Iterator[None]:
    """Joins the ranks before `fit` and parts them after it, so that none waits for the export."""
    is_ours = not distributed.is_initialized()
    trainer.strategy.connect(module)
    trainer.strategy.setup_environment()
    yield
    # Not after a failure: NCCL would wait for ranks that may never get here.
    if is_ours and distributed.is_initialized():
        distributed.destroy_process_group()
