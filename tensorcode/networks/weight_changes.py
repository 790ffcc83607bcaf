"""Tell cheaply whether weights have changed, so that costly digests and caches can be kept."""

from itertools import chain
from weakref import WeakKeyDictionary

import torch
import xxhash
from torch import nn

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
    writes = [(t.data_ptr(), t.dtype, 0 if t.is_inference() else t._version) for t in tensors]
    return xxhash.xxh3_64_intdigest(sample.cpu().numpy().tobytes()), *writes


def weights_digest(module: nn.Module) -> str:
    """A hash of every value, the same on any device. It is computed again only after a change."""
    stamp, known = weights_stamp(module), _digests.get(module)
    if known is None or known[0] != stamp:
        digest = xxhash.xxh3_128()
        for tensor in chain(module.parameters(), module.buffers()):
            digest.update(
                tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data
            )
        known = _digests[module] = (stamp, digest.hexdigest())
    return known[1]


def forget_digests(module: nn.Module) -> None:
    """For a change too small for the stamp to see."""
    for part in module.modules():
        _digests.pop(part, None)
