"""A step whose loss couples all its texts, run in pieces and over ranks with the same gradient.

Every piece is first encoded without gradients, and the ranks pool their vectors. The loss then
gives each vector its gradient, and every piece is encoded again, with the same dropout, to pass
that on to the weights. Memory is that of one piece (Gao et al. 2021, "GradCache").
"""

from collections.abc import Callable

import torch
from torch import Tensor, distributed

from tensorcode.lightning.fitting.gradients import stacked
from tensorcode.networks.batches import Batch, LossTerms


class GradientCache:
    """A pack's `slots` place its vectors in one table, whose last row, -1, takes the fillers.

    Its tensors keep their addresses, so that CUDA graphs can use them.
    """

    def __init__(self, vectors: Tensor) -> None:
        self.vectors, self._gradients = vectors, torch.zeros_like(vectors)
        self._terms = vectors.new_zeros(2)

    @torch.no_grad()
    def fill(self, packs: list[Batch], store: Callable[[Batch], None], ranks: int) -> None:
        device = self.vectors.zero_().device
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            for pack in packs:
                store(pack)
        if ranks > 1:
            distributed.all_reduce(self.vectors)

    def differentiate(self, loss: Callable[[Tensor, Batch], LossTerms], targets: Batch) -> None:
        vectors = self.vectors.detach().requires_grad_()
        with torch.autocast(vectors.device.type, enabled=False):
            terms = loss(vectors, targets)
            self._gradients.copy_(torch.autograd.grad(terms.total, vectors)[0])
        self._terms.copy_(stacked(terms))

    def terms_of(self, vectors: Tensor, pack: Batch) -> LossTerms:
        """With the pack's part of the gradient, and the whole loss if the pack `counts`."""
        carrier = (vectors * self._gradients[pack["slots"]]).sum()
        total, weight = self._terms * pack["counts"]
        return LossTerms(total + (carrier - carrier.detach()), weight)
