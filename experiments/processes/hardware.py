"""What the machine offers."""

import ctypes
import platform

import torch

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def prepare_process() -> None:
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
