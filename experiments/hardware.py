"""What the machine offers, and Lightning's Trainer set up for it."""

import ctypes
import inspect
import logging
import platform
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from lightning.fabric.plugins.environments.lightning import LightningEnvironment
from lightning.fabric.plugins.environments.torchelastic import TorchElasticEnvironment
from lightning.fabric.utilities.warnings import PossibleUserWarning
from lightning.pytorch import Callback, Trainer
from torch import distributed

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.lightning.base import ToolModule
from tensorcode.lightning.fitting.checkpoints import AtomicCheckpointIO
from tensorcode.lightning.fitting.strategy import FlatDDPStrategy, ShardedStrategy

from .placement import is_rank, layout_of_ranks

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_OURS = {"callbacks", "logger", "plugins", "enable_checkpointing", "use_distributed_sampler"}
_REPLACED = {
    "accumulate_grad_batches": "set batch_size, and micro_batch_size if it does not fit",
    "gradient_clip_val": "set optimizer.clip",
}


def prepare_process() -> None:
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", category=PossibleUserWarning)
    warnings.filterwarnings("ignore", ".*LeafSpec.*")
    torch.backends.cuda.enable_cudnn_sdp(False)  # it plans anew for every shape of batch
    if platform.libc_ver()[0] == "glibc":
        # By default each large tensor is fresh memory from the kernel, and page faults then take
        # a good part of a CPU step.
        libc = ctypes.CDLL("libc.so.6")
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)


def device_type(trainer_settings: Json) -> str:
    wanted = checks.choice(
        trainer_settings["accelerator"], "trainer.accelerator", ("auto", "cpu", "gpu", "cuda")
    )
    if wanted in ("gpu", "cuda") and not torch.cuda.is_available():
        raise InputError(
            "no CUDA GPU is available. Set trainer.accelerator=cpu, or leave it unset."
        )
    return "cuda" if wanted != "cpu" and torch.cuda.is_available() else "cpu"


def has_fast_bf16(kind: str) -> bool:
    if kind == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    threads = torch.get_num_threads()
    return f"CPU ({platform.machine()}, {threads} thread{'s' * (threads > 1)})"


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
