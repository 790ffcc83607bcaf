"""One optimiser step: add up gradients of summed losses, reduce over ranks, divide once, update."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, distributed
from torch.optim import Optimizer

from tensorcode.lightning.strategies.graphs import Graphed, GraphPool
from tensorcode.networks.batches import Batch, LossTerms, to_device

_ALIGNMENT = 64


class Progress(NamedTuple):
    """Since it was last read."""

    loss: float
    gradient_norm: float  # of the latest step
    finite: bool


class StepEngine:
    """All gradients are views of one buffer, whose last two entries are the loss and its weight.

    So ranks exchange one message a step, an unused parameter or a rank without rows adds zeros,
    and nothing is read on the host, which lets both halves of a step replay as CUDA graphs.
    """

    def __init__(
        self,
        backward: Callable[[Batch], LossTerms],
        optimizer: Optimizer,
        *,
        clip: float,
        cuda_graphs: bool,
        ranks: int = 1,
    ) -> None:
        self.backward = backward
        self.optimizer = optimizer
        self.clip = clip
        self.ranks = ranks
        self.parameters = [p for group in optimizer.param_groups for p in group["params"]]
        self.device = self.parameters[0].device
        self.buffer = self._share_gradient_memory()
        self.terms = self.buffer[-2:]
        self.totals = torch.zeros(3, device=self.device)  # loss, weight, non-finite steps
        self.gradient_norm = torch.zeros((), device=self.device)
        self.accumulate: Callable[[Batch], None] = self._accumulate_from_host
        self.update: Callable[[Batch], None] = self._update
        graphed = cuda_graphs and self.device.type == "cuda"
        for group in optimizer.param_groups:
            group["capturable"] = graphed
            group["lr"] = torch.zeros((), device=self.device) if graphed else 0.0
        if graphed:
            pool = GraphPool(self.device)
            self.accumulate = Graphed(self._accumulate, pool)
            self.update = Graphed(self._update, pool)

    def step(self, batches: list[Batch], rate_share: float) -> None:
        for group in self.optimizer.param_groups:
            if isinstance(group["lr"], Tensor):
                group["lr"].fill_(group["peak_lr"] * rate_share)
            else:
                group["lr"] = group["peak_lr"] * rate_share
        for batch in batches:
            self.accumulate(batch)
        if self.ranks > 1:
            distributed.all_reduce(self.buffer)
        self.update({})

    def progress(self) -> Progress:
        """Waits for the device, so it is for logging steps and checkpoints."""
        loss, weight, failures = self.totals.tolist()
        self.totals.zero_()
        return Progress(loss / (weight or 1), self.gradient_norm.item(), not failures)

    def settle(self) -> None:
        """Wait for the device, and leave the weights ready to be evaluated or saved."""
        self.totals.tolist()

    def _share_gradient_memory(self) -> Tensor:
        sizes = [-(-p.numel() // _ALIGNMENT) * _ALIGNMENT for p in self.parameters]
        buffer = torch.zeros(sum(sizes) + 2, device=self.device)
        for parameter, part in zip(self.parameters, buffer[:-2].split(sizes), strict=True):
            parameter.grad = part[: parameter.numel()].view_as(parameter)
        return buffer

    def _accumulate_from_host(self, batch: Batch) -> None:
        self._accumulate(to_device(batch, self.device))

    def _accumulate(self, batch: Batch) -> None:
        total, weight = self.backward(batch)
        self.terms += torch.stack([total.detach().float(), weight.detach().float()])

    def _length(self, gradients: Tensor) -> Tensor:
        length: Tensor = gradients.dot(gradients).sqrt() if gradients.is_cpu else gradients.norm()
        return length

    def _update(self, _: Batch) -> None:
        gradients, weight = self.buffer[:-2], self.terms[1].clamp(min=1e-30)
        norm = torch.div(self._length(gradients), weight, out=self.gradient_norm)
        divisor = weight * (norm / self.clip).clamp(min=1) if self.clip else weight
        failed = (norm + self.terms[0]).isfinite().logical_not().float()
        if self.optimizer.defaults.get("fused"):
            # The fused kernel divides, and skips a non-finite step, in its one pass.
            vars(self.optimizer).update(grad_scale=divisor, found_inf=failed)
        else:
            gradients.div_(divisor).nan_to_num_(0.0, 0.0, 0.0)
        self.optimizer.step()
        self.totals += torch.cat([self.terms, failed.unsqueeze(0)])
        self.buffer.zero_()
