"""A step whose loss couples all its texts, run in pieces and over ranks with the same gradient.

Every piece is first encoded without gradients, and the ranks pool their vectors. The loss then
gives each vector its gradient, and every piece is encoded again, with the same dropout, to pass
that on to the weights. Memory is that of one piece (Gao et al. 2021, "GradCache").
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, distributed
from torch.optim import Optimizer

from tensorcode.lightning.strategies.engine import StepEngine
from tensorcode.lightning.strategies.graphs import Graphed
from tensorcode.networks.batches import Batch, LossTerms, to_device


class GradientCacheEngine(StepEngine):
    """A step is the targets followed by packs, whose `slots` place their vectors in one table.

    The table's last row, slot -1, takes the fillers. A step that is one batch, with both targets
    and texts, needs no cache.
    """

    def __init__(
        self,
        backward: Callable[[Batch], LossTerms],
        optimizer: Optimizer,
        *,
        embed: Callable[[Batch], Tensor],
        loss: Callable[[Tensor, Batch], LossTerms],
        table_shape: tuple[int, int],
        **options: Any,
    ) -> None:
        super().__init__(self._backward, optimizer, **options)
        self.backward_whole, self.embed, self.loss = backward, embed, loss
        self.vectors = torch.zeros(table_shape, device=self.device)
        self.vector_gradients = torch.zeros_like(self.vectors)
        self.store: Callable[[Batch], None] = lambda pack: self._store(to_device(pack, self.device))
        if isinstance(self.accumulate, Graphed):
            self.store = Graphed(self._store, self.accumulate.pool)

    def step(self, batches: list[Batch], rate_share: float) -> None:
        if "slots" not in batches[0]:
            targets, *batches = batches
            self._find_vector_gradients(batches, to_device(targets, self.device))
        super().step(batches, rate_share)

    def _find_vector_gradients(self, packs: list[Batch], targets: Batch) -> None:
        self.vectors.zero_()
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
            for pack in packs:
                self.store(pack)
        if self.ranks > 1:
            distributed.all_reduce(self.vectors)
        vectors = self.vectors.detach().requires_grad_()
        total, weight = self.loss(vectors, targets)
        self.vector_gradients.copy_(torch.autograd.grad(total, vectors)[0])
        if self.ranks == 1 or distributed.get_rank() == 0:  # every rank has the whole loss
            self.terms += torch.stack([total.detach(), weight])

    def _store(self, pack: Batch) -> None:
        with torch.no_grad():
            self.vectors[pack["slots"]] = self.embed(pack)

    def _backward(self, batch: Batch) -> LossTerms:
        if "weights" in batch:
            return self.backward_whole(batch)
        self.embed(batch).backward(self.vector_gradients[batch["slots"]])
        return LossTerms(*self.vectors.new_zeros(2))
