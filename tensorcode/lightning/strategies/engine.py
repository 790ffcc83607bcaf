"""The fused step: add up gradients of summed losses, reduce over ranks, divide once, update."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, distributed, nn
from torch.optim import Optimizer

from tensorcode.lightning.contract import Step
from tensorcode.lightning.fitting.gradients import stacked
from tensorcode.lightning.fitting.module import TrainingModule
from tensorcode.lightning.strategies.graphs import Graphs
from tensorcode.networks.batches import Batch, to_device
from tensorcode.networks.speedups.bags import sparse_gradients

_ALIGNMENT = 64


class StepEngine:
    """All gradients are views of one buffer, whose last two entries are the loss and its weight.

    So ranks exchange one message a step, an unused parameter or a rank without rows adds zeros,
    and nothing is read on the host, which lets both halves of a step replay as CUDA graphs.
    """

    def __init__(self, module: TrainingModule, optimizer: Optimizer, *, graphs: bool) -> None:
        self.module, self.optimizer, self.history = module, optimizer, module.history
        self.clip, self.ranks = module.clip_limit(), module.trainer.world_size
        self.parameters = [p for group in optimizer.param_groups for p in group["params"]]
        self.device = self.parameters[0].device
        sizes = [-(-p.numel() // _ALIGNMENT) * _ALIGNMENT for p in self.parameters]
        self.buffer = torch.zeros(sum(sizes) + 2, device=self.device)
        self.terms = self.buffer[-2:]
        parts = zip(self.parameters, self.buffer[:-2].split(sizes), strict=True)
        self._gradients = [part[: p.numel()].view_as(p) for p, part in parts]
        tables = (part for part in module.modules() if isinstance(part, nn.Embedding))
        # Else each look-up builds a gradient as large as its table.
        self._sparse_tables = [table for table in tables if table.weight.is_cpu]
        self._graphs = Graphs(self.device) if graphs else None
        self._rates = torch.zeros(len(optimizer.param_groups), device=self.device).unbind()
        module.zero_grad()

    def run(self, function: Callable[[Batch], None], batch: Batch) -> None:
        if self._graphs:
            self._graphs.run(function, batch)
        else:
            function(to_device(batch, self.device))

    def accumulate(self, step: Step, *, is_last: bool) -> Tensor:
        """Returns the mean loss of the optimiser step so far."""
        with sparse_gradients(self._sparse_tables):
            for batch in self.module.pieces(step, self.run):
                self.run(self._accumulate, batch)
        if is_last and self.ranks > 1:
            distributed.all_reduce(self.buffer)
        return self.terms[0] / self.terms[1]

    def update(self) -> None:
        if self._graphs:
            for rate, group in zip(self._rates, self.optimizer.param_groups, strict=True):
                rate.fill_(group["lr"])
        self.run(self._update, {})

    def _attach_gradients(self) -> None:
        """Lightning's `zero_grad` takes them off the parameters, and leaves the buffer as it is."""
        if self.parameters[0].grad is None:
            for parameter, gradient in zip(self.parameters, self._gradients, strict=True):
                parameter.grad = gradient

    def _accumulate(self, batch: Batch) -> None:
        self._attach_gradients()
        self.terms += stacked(self.module.backward_batch(batch))

    def _update(self, _: Batch) -> None:
        self._attach_gradients()
        gradients, weight = self.buffer[:-2], self.terms[1].clamp(min=1e-30)
        length = gradients.dot(gradients).sqrt() if gradients.is_cpu else gradients.norm()
        norm = torch.div(length, weight, out=self.history.gradient_norm)
        divisor = weight * (norm / self.clip).clamp(min=1) if self.clip else weight
        failed = (norm + self.terms[0]).isfinite().logical_not().float()
        if self.optimizer.defaults.get("fused"):
            # As for a GradScaler, the kernel divides and skips a non-finite step in its one pass.
            vars(self.optimizer).update(grad_scale=divisor, found_inf=failed)
        else:
            gradients.div_(divisor).nan_to_num_(0.0, 0.0, 0.0)
        with self._rates_on_device():
            self.optimizer.step()
        self.history.add_step(self.terms, failed)
        self.buffer.zero_()

    @contextmanager
    def _rates_on_device(self) -> Iterator[None]:
        """A graph reads its rates from tensors. Schedulers and checkpoints see plain numbers."""
        groups = self.optimizer.param_groups
        if self._graphs:
            self.optimizer.param_groups = [
                group | {"lr": rate, "capturable": True}
                for group, rate in zip(groups, self._rates, strict=True)
            ]
        try:
            yield
        finally:
            self.optimizer.param_groups = groups
