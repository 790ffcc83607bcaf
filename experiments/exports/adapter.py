"""A LoRA adapter, recovered from the difference between merged weights and their foundation."""

from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from tensorcode.agent.foundation import AUTO_CLASS
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.files import write_json
from tensorcode.networks.backbones.foundation import Foundation

_FIRST_TRY = 24


def write_adapter(folder: Path, tuned: Any, origin: Json, base: str | None) -> None:
    """`origin` is the tool's record of its foundation, and `base` says where that is now."""
    if not (base or origin.get("revision")):
        raise InputError("this model's foundation was a folder; name it again with base=FOLDER")
    source = Foundation.find(
        base or origin["repository"], revision=None if base else origin["revision"]
    )
    before, layers = source.load_model(AUTO_CLASS).state_dict(), dict(tuned.named_modules())
    factors, is_transposed = {}, False
    for name, weight in tuned.state_dict().items():
        fits = name in before and before[name].shape == weight.shape
        if fits and torch.equal(before[name], weight):
            continue
        layer = layers[path := name.removesuffix(".weight")] if name.endswith(".weight") else None
        is_transposed = type(layer).__name__ == "Conv1D"  # GPT-2's
        is_linear = fits and (is_transposed or isinstance(layer, nn.Linear))
        if not (is_linear and (found := _factors(before[name], weight))):
            raise InputError(
                f"{name} differs from that of {source.repository} by more than a LoRA adapter "
                "can hold. Train with lora.rank on that foundation, or leave `adapter` out"
            )
        factors[path] = (found[1].T, found[0].T) if is_transposed else found
    if not factors:
        raise InputError(f"the weights are still those of {source.repository}: no adapter is left")
    rank, tensors = max(len(down) for _, down in factors.values()), {}
    for path, (up, down) in factors.items():
        spare, key = rank - len(down), f"base_model.model.{path}.lora_{{}}.weight"
        tensors[key.format("A")] = nn.functional.pad(down, (0, 0, 0, spare)).contiguous()
        tensors[key.format("B")] = nn.functional.pad(up, (0, spare)).contiguous()
    save_file(tensors, folder / "adapter_model.safetensors")
    (folder / "adapter_model.safetensors").chmod(folder.stat().st_mode & 0o666)
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": (
            source.repository if source.revision else str(source.folder.resolve())
        ),
        "revision": source.revision,
        "r": rank,
        "lora_alpha": rank,
        "target_modules": list(factors),
        "fan_in_fan_out": is_transposed,
    }
    write_json(folder / "adapter_config.json", config)


def _factors(before: Tensor, after: Tensor) -> tuple[Tensor, Tensor] | None:
    """[out, r] and [r, in] whose product is the change, but for rounding; None at full rank."""
    change, rounding = after - before, torch.finfo(after.dtype).eps * after.norm()
    most, tried = min(change.shape), 0
    while tried < most:
        tried = min(max(4 * tried, _FIRST_TRY), most)
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            left, values, right = torch.svd_lowrank(change.double(), tried)
        if (rank := max(int((values > rounding).sum()), 1)) < tried:
            roots = values[:rank].sqrt()
            return (left[:, :rank] * roots).float(), (right[:, :rank] * roots).T.float()
    return None
