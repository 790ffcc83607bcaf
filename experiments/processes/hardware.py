"""What the machine offers."""

import platform

import torch

from tensorcode import checks
from tensorcode.errors import InputError
from tensorcode.networks.speedups import private_torch


def prepare_process() -> None:
    torch.backends.cuda.enable_cudnn_sdp(False)  # it plans anew for every shape of batch


def device_type(accelerator: str) -> str:
    wanted = checks.choice(accelerator, "trainer.accelerator", ("auto", "cpu", "gpu", "cuda"))
    if wanted in ("gpu", "cuda") and not torch.cuda.is_available():
        raise InputError(
            "no CUDA GPU is available. Set trainer.accelerator=cpu, or leave it unset."
        )
    return "cuda" if wanted != "cpu" and torch.cuda.is_available() else "cpu"


def has_fast_bf16(kind: str) -> bool:
    if kind == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return private_torch.cpu_has_bf16()


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    threads = torch.get_num_threads()
    return f"CPU ({platform.machine()}, {threads} thread{'s' * (threads > 1)})"
