"""Every private name of PyTorch that we use. Where one is missing, a plain way takes its place."""

from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn

FOUND: dict[str, Any] = {
    name: getattr(owner, name, None)
    for owner, name in (
        (torch.ops.mkldnn, "_linear_pointwise"),
        (torch.ops.aten, "_flash_attention_forward"),
        (torch.ops.aten, "_efficient_attention_forward"),
        (torch, "_foreach_mul_"),
        (torch, "_foreach_sub_"),
        (torch.cpu, "_is_avx512_bf16_supported"),
        (torch.cpu, "_is_amx_tile_supported"),
        (Tensor, "_version"),
        (nn.Module(), "_forward_hooks"),
    )
}


def onednn_linear(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if (kernel := FOUND["_linear_pointwise"]) is None:
        return nn.functional.linear(rows, weight, bias)
    result: Tensor = kernel.default(rows, weight.contiguous(), bias, "none", [], "none")
    return result


def variable_length_attention(
    parts: Sequence[Tensor], bounds: Tensor, longest: int, scale: float, dropout: float
) -> Tensor | None:
    """On a GPU's queries, keys and values [T, heads, e], or None where no kernel does it right.

    The public `varlen_attn` has no dropout, so these are the kernels behind it and SDPA.
    """
    query, sizes = parts[0], (bounds, bounds, longest, longest)
    if query.shape[-1] % 8 or torch.version.hip:
        return None
    flash, efficient = FOUND["_flash_attention_forward"], FOUND["_efficient_attention_forward"]
    if flash and query.dtype != torch.float32 and _has_flash_attention(query.device):
        return cast(Tensor, flash(*parts, *sizes, dropout, False, False, scale=scale)[0])
    # On packed texts, this kernel draws another dropout mask in its backward pass.
    if efficient and not dropout:
        batched = (part[None] for part in parts)
        return cast(Tensor, efficient(*batched, None, *sizes, 0.0, 0, True, scale=scale)[0][0])
    return None


def _has_flash_attention(device: torch.device) -> bool:
    is_built = torch.backends.cuda.is_flash_attention_available()
    return is_built and torch.cuda.get_device_capability(device)[0] >= 8


def multiply_all(tensors: Sequence[Tensor], factor: Tensor | float) -> None:
    if tensors and (together := FOUND["_foreach_mul_"]):
        together(tensors, factor)
    else:
        for tensor in tensors:
            tensor.mul_(factor)


def subtract_all(tensors: Sequence[Tensor], amounts: Sequence[Tensor]) -> None:
    if together := FOUND["_foreach_sub_"]:
        together(tensors, amounts)
    else:
        for tensor, amount in zip(tensors, amounts, strict=True):
            tensor.sub_(amount)


def cpu_has_bf16() -> bool:
    probes = FOUND["_is_avx512_bf16_supported"], FOUND["_is_amx_tile_supported"]
    return any(probe() for probe in probes if probe)


def counted_writes(tensor: Tensor) -> int:
    return tensor._version if FOUND["_version"] and not tensor.is_inference() else 0


def has_hooks(module: nn.Module) -> bool:
    return FOUND["_forward_hooks"] is None or bool(
        module._forward_hooks or module._forward_pre_hooks
    )
