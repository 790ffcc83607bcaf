"""Fully sharded training: each rank holds a part of the foundation's layers, with FSDP2.

The fast paths call a model's linear layers and not its blocks, so the layers are the units.
The tool keeps its ordinary modules. While it trains, their parameters are this rank's rows and
their `forward` is that of a sharded twin; for evaluation and checkpoints they are whole again.
"""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.optim import Optimizer

from tensorcode.errors import InputError, RunError
from tensorcode.lightning.strategies.engine import StepEngine
from tensorcode.networks.batches import Batch, LossTerms, to_device


def _shardable_layers(model: nn.Module, ranks: int) -> list[nn.Module]:
    """The matrices of the foundations' repeated blocks that divide evenly."""
    foundations = (part for part in model.modules() if hasattr(part, "base_model_prefix"))
    stacks = (m for part in foundations for m in part.modules() if isinstance(m, nn.ModuleList))
    return [
        layer
        for layer in dict.fromkeys(layer for stack in stacks for layer in stack.modules())
        if not isinstance(layer, nn.Embedding)
        and not any(layer.children())
        and any(parameter.ndim == 2 for parameter in layer.parameters())
        and all(len(parameter) % ranks == 0 for parameter in layer.parameters())
    ]


class _Root(nn.Module):
    """FSDP frees gradients early, and fetches ahead, only for units that share a root."""

    def __init__(self, twins: list[nn.Module]) -> None:
        super().__init__()
        self.twins = nn.ModuleList(twins)

    def forward(self, compute: Callable[[], Tensor]) -> Tensor:
        return compute()


class Shards:
    def __init__(self, model: nn.Module, device: torch.device) -> None:
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import fully_shard

        self.ranks = distributed.get_world_size()
        self.layers = _shardable_layers(model, self.ranks)
        if not self.layers:
            raise InputError(
                f"trainer.strategy=fsdp finds no foundation layers to share among {self.ranks} "
                "ranks. Use trainer.strategy=ddp."
            )
        self._hosts = distributed.new_group(backend="gloo")
        mesh = init_device_mesh(device.type, (self.ranks,))
        self.twin_of: dict[Tensor, Any] = {}
        twins: list[Any] = []
        for index, layer in enumerate(self.layers):
            twin: Any = copy.deepcopy(layer)
            # A linear layer can return a view, which would lose FSDP's hook to an in-place change.
            twin.register_forward_hook(lambda _, __, output: output.clone())
            fully_shard(twin, mesh=mesh, reshard_after_forward=True)
            twin.register_forward_pre_hook(lambda *_, i=index: self.keep_in_step(i), prepend=True)
            twin.set_gradient_divide_factor(1.0)  # the engine divides, once
            twin.set_force_sum_reduction_for_comms(True)
            twins.append(twin)
            self.twin_of |= zip(layer.parameters(), twin.parameters(), strict=True)
            self._split(layer, twin)
        self.root = _Root(twins)
        fully_shard(self.root, mesh=mesh)
        self._whole = False

    def _split(self, layer: Any, twin: nn.Module) -> None:
        layer.forward = twin.__call__
        for parameter in layer.parameters():
            parameter.data = self.twin_of[parameter].detach().to_local()

    def split(self) -> None:
        if self._whole:
            self._whole = False
            for layer, twin in zip(self.layers, self.root.twins, strict=True):
                self._split(layer, twin)

    def make_whole(self) -> None:
        if not self._whole:
            self._whole = True
            for layer in self.layers:
                del layer.forward
                for parameter in layer.parameters():
                    parameter.data = self.joined(parameter.data)

    def joined(self, part: Tensor) -> Tensor:
        parts = [torch.empty_like(part) for _ in range(self.ranks)]
        distributed.all_gather(parts, part)
        return torch.cat(parts)

    def own_part(self, whole: Tensor) -> Tensor:
        return whole.chunk(self.ranks)[distributed.get_rank()].clone()

    def extremes(self, value: int) -> tuple[int, int]:
        """The least and the greatest over the ranks, without waiting for a device."""
        both = torch.tensor([-value, value])
        distributed.all_reduce(both, distributed.ReduceOp.MAX, self._hosts)
        return -int(both[0]), int(both[1])

    def keep_in_step(self, layer: int) -> None:
        """Ranks that ask for different layers would otherwise wait for each other for ever."""
        if self.extremes(layer) != (layer, layer):
            raise RunError(
                "the ranks call this foundation's layers in different orders, so it cannot be "
                "sharded on this device. Use trainer.strategy=ddp."
            )


class ShardedEngine(StepEngine):
    """The buffer starts with this rank's rows of the sharded gradients, which FSDP sums."""

    def __init__(
        self, loss: Callable[[Batch], LossTerms], optimizer: Optimizer, shards: Shards, clip: float
    ) -> None:
        self.loss, self.shards = loss, shards
        super().__init__(self._backward, optimizer, clip=clip, cuda_graphs=False)

    def _share_gradient_memory(self) -> Tensor:
        from torch.distributed.tensor import DTensor

        twin_of = self.shards.twin_of
        self.parameters.sort(key=lambda parameter: parameter not in twin_of)
        buffer = super()._share_gradient_memory()
        self._shard_end = 0
        for parameter in filter(twin_of.__contains__, self.parameters):
            twin, gradient = twin_of[parameter], parameter.grad
            assert gradient is not None
            twin.grad = DTensor.from_local(gradient, twin.device_mesh, twin.placements)
            self._shard_end = int(gradient.storage_offset()) + gradient.numel()
        return buffer

    def step(self, batches: list[Batch], rate_share: float) -> None:
        self.shards.split()
        # Every rank takes part in every pass, so one with fewer pieces adds passes of no weight.
        fewest, most = self.shards.extremes(len(batches))
        filler: list[Any] = batches[:1] or [None]
        if not fewest:
            distributed.broadcast_object_list(filler, src=0)
        for _ in range(most - len(batches)):
            self._backward(to_device(dict(filler[0]), self.device), share=0.0)
        super().step(batches, rate_share)

    def _backward(self, batch: Batch, share: float = 1.0) -> LossTerms:
        terms = LossTerms(*self.shards.root(lambda: tuple(self.loss(batch))))
        self.shards.keep_in_step(-1)
        (terms.total * share).backward()
        return terms

    def _update(self, batch: Batch) -> None:
        distributed.all_reduce(self.buffer[self._shard_end :])
        super()._update(batch)

    def _length(self, gradients: Tensor) -> Tensor:
        sharded = gradients[: self._shard_end].norm().square()
        distributed.all_reduce(sharded)
        length: Tensor = (sharded + gradients[self._shard_end :].norm().square()).sqrt()
        return length

    def settle(self) -> None:
        self.shards.make_whole()
        super().settle()
