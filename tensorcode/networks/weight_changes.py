"""Tell cheaply whether weights have changed, so that costly digests and caches can be kept."""

from itertools import chain
from weakref import WeakKeyDictionary

import torch
import xxhash
from torch import nn

from tensorcode.networks.speedups import private_torch

_SAMPLES = 64
_digests: WeakKeyDictionary[nn.Module, tuple[object, str]] = WeakKeyDictionary()


def weights_stamp(module: nn.Module) -> tuple[object, ...]:
    """Equal while the weights stand still.

    PyTorch counts in-place writes, but not those of fused optimisers, CUDA graphs or `.data`, so
    a sample of each tensor's values is part of the stamp too.
    """
    tensors = [tensor.detach() for tensor in chain(module.parameters(), module.buffers())]
    # An odd stride does not stay in the same few columns of a matrix.
    sample = torch.cat([t.reshape(-1)[:: t.numel() // _SAMPLES | 1].float() for t in tensors])
    writes = [(t.data_ptr(), t.dtype, private_torch.counted_writes(t)) for t in tensors]
    return xxhash.xxh3_64_intdigest(sample.cpu().numpy().tobytes()), *writes


def weights_digest(module: nn.Module) -> str:
    """A hash of every value, the same on any device. It is computed again only after a change."""
    stamp, known = weights_stamp(module), _digests.get(module)
    if known is None or known[0] != stamp:
        known = _digests[module] = (stamp, _digest(module))
    return known[1]


def exact_stamp(module: nn.Module) -> object:
    """Unlike `weights_stamp`, it reads every value, and so sees an edit of one through `.data`."""
    tensors = list(module.parameters())
    if tensors[0].is_cpu:
        return _digest(module)
    bits = (
        t.detach().view({2: torch.int16, 4: torch.int32, 8: torch.int64}[t.itemsize])
        for t in tensors
    )
    return weights_stamp(module), torch.stack([values.sum() for values in bits]).tolist()


def _digest(module: nn.Module) -> str:
    digest = xxhash.xxh3_128()
    for tensor in chain(module.parameters(), module.buffers()):
        digest.update(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def forget_digests(module: nn.Module) -> None:
    """For a change too small for the stamp to see."""
    for part in module.modules():
        _digests.pop(part, None)
