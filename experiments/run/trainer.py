"""Lightning's Trainer, set up for the machine and the run."""

import inspect
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lightning.fabric.plugins.environments.lightning import LightningEnvironment
from lightning.fabric.plugins.environments.torchelastic import TorchElasticEnvironment
from lightning.fabric.utilities.warnings import PossibleUserWarning
from lightning.pytorch import Callback, Trainer
from torch import distributed

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.lightning.base import ToolModule
from tensorcode.lightning.callbacks.checkpoints import AtomicCheckpointIO
from tensorcode.lightning.strategies.fused import FlatDDPStrategy, ShardedStrategy

from ..processes.hardware import device_type, has_fast_bf16
from ..processes.placement import is_rank, layout_of_ranks

_OURS = {"callbacks", "logger", "plugins", "enable_checkpointing", "use_distributed_sampler"}
_REPLACED = {
    "accumulate_grad_batches": "set batch_size, and micro_batch_size if it does not fit",
    "gradient_clip_val": "set optimizer.clip",
}


def quieten_lightning() -> None:
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", category=PossibleUserWarning)
    warnings.filterwarnings("ignore", ".*LeafSpec.*")


def make_trainer(
    trainer_settings: Json, module: ToolModule[Any], callbacks: list[Callback]
) -> Trainer:
    for name in _REPLACED.keys() & trainer_settings.keys():
        raise InputError(f"trainer.{name} is not used here: {_REPLACED[name]}")
    valid = set(inspect.signature(Trainer).parameters) - _OURS
    options = checks.fields(trainer_settings, "trainer", optional=valid)
    options["accelerator"] = kind = device_type(options)
    if kind == "cpu" and isinstance(options["devices"], list):
        raise InputError("trainer.devices lists GPUs, but this run is on the CPU; give a count")
    if options["precision"] == "auto":
        options["precision"] = (
            "bf16-mixed" if module.gains_from_bf16() and has_fast_bf16(kind) else 32
        )
    if is_rank():
        options |= layout_of_ranks(options) | {"strategy": _strategy(options["strategy"], module)}
    options["max_steps"] = options["max_steps"] or -1
    options["max_epochs"] = options["max_epochs"] or -1  # the run sets it once the data is known
    options["enable_progress_bar"] = False  # ShowProgress takes its place
    defaults: Json = {"num_sanity_val_steps": 0, "enable_model_summary": False}
    environment = TorchElasticEnvironment() if is_rank() else LightningEnvironment()
    try:
        return Trainer(
            **defaults | options,
            callbacks=callbacks,
            logger=False,
            # Left to itself, Lightning would detect SLURM or MPI and place the ranks again.
            plugins=[AtomicCheckpointIO(), environment],
            enable_checkpointing=False,
            use_distributed_sampler=False,
        )
    except (ValueError, TypeError) as error:
        raise InputError(f"trainer: {error}") from None


def _strategy(name: str, module: ToolModule[Any]) -> FlatDDPStrategy:
    if name != "fsdp":
        return FlatDDPStrategy()
    if type(module).make_engine is not ToolModule.make_engine:
        raise InputError("this tool has its own way to take a step: use trainer.strategy=ddp")
    module.cuda_graphs = False
    return ShardedStrategy()


@contextmanager
def process_group(trainer: Trainer) -> Iterator[None]:
    """Joins the ranks before `fit` and parts them after it, so that none waits for the export."""
    is_ours = not distributed.is_initialized()
    trainer.strategy.setup_environment()
    yield
    # Not after a failure: NCCL would wait for ranks that may never get here.
    if is_ours and distributed.is_initialized():
        distributed.destroy_process_group()
