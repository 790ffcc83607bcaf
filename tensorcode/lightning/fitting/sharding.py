"""FSDP2 on the transformer blocks of a tool's foundations."""

import copy
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.optim import Optimizer

from tensorcode.errors import InputError
from tensorcode.lightning.fitting.gradients import is_sharded
from tensorcode.networks.batches import LossTerms


def _stacks(module: nn.Module) -> Iterable[nn.ModuleList]:
    """The outermost lists of blocks that have something to learn."""
    if isinstance(module, nn.ModuleList):
        return [module] * any(parameter.requires_grad for parameter in module.parameters())
    return [stack for child in module.children() for stack in _stacks(child)]


class _Root(nn.Module):
    """FSDP frees gradients early, and fetches ahead, only for units that share a root."""

    def __init__(self, blocks: list[nn.Module]) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(blocks)

    def forward(self, compute: Callable[[], Any]) -> Any:
        return compute()


class Shards:
    """Each block has a sharded copy, which takes its place while the tool trains.

    Evaluation makes a different number of calls on each rank, which FSDP cannot follow. For that,
    and after training, the tool has its ordinary blocks back, filled from the shards.
    """

    def __init__(
        self, module: nn.Module, foundations: list[nn.Module], device: torch.device
    ) -> None:
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import fully_shard

        stacks = dict.fromkeys(stack for model in foundations for stack in _stacks(model))
        self._places = [(stack, i, block) for stack in stacks for i, block in enumerate(stack)]
        if not self._places:
            raise InputError("this job trains no foundation layers to shard: use the ddp strategy")
        if any(getattr(part, "layerdrop", 0) for part in module.modules()):
            raise InputError("a foundation that drops layers at random needs the ddp strategy")
        for parameter in module.to(device).parameters():
            distributed.broadcast(parameter.data, src=0)
        mesh, copies = init_device_mesh(device.type, (distributed.get_world_size(),)), []
        for stack, index, block in self._places:
            configs = (getattr(part, "config", None) for part in block.modules())
            shared = {id(part): part for part in (*block.parameters(), *configs)}
            sharded: Any = fully_shard(copy.deepcopy(block, shared), mesh=mesh)
            sharded.set_gradient_divide_factor(1.0)  # the module divides, once
            sharded.set_force_sum_reduction_for_comms(True)
            copies.append(sharded)
            stack[index] = sharded
            _empty(block)
        self._root = _Root(copies)
        fully_shard(self._root, mesh=mesh)
        self.is_whole = False

    def loss(self, compute: Callable[[], LossTerms]) -> LossTerms:
        return LossTerms(*self._root(lambda: tuple(compute())))

    def make_whole(self) -> None:
        if self.is_whole:
            return
        for stack, index, block in self._places:
            shards: Any = stack[index].parameters()
            for parameter, shard in zip(block.parameters(), shards, strict=True):
                parameter.data = shard.detach().full_tensor()
            stack[index] = block.train(stack[index].training)
        self.is_whole = True

    def split(self) -> None:
        for (stack, index, block), sharded in zip(self._places, self._root.blocks, strict=True):
            stack[index] = sharded.train(stack[index].training)
            _empty(block)
        self.is_whole = False


def _empty(block: nn.Module) -> None:
    for parameter in block.parameters():
        parameter.data = parameter.new_empty(0)


def sum_unsharded_gradients(parameters: Iterable[Tensor]) -> None:
    """Embeddings and the tool's own layers are whole on every rank, and FSDP leaves them alone."""
    gradients = (p.grad for p in parameters if not is_sharded(p))
    for work in [distributed.all_reduce(gradient, async_op=True) for gradient in gradients]:
        work.wait()


def step_shards_apart(optimizer: Optimizer) -> None:
    """A fused kernel takes sharded or plain tensors, not both.

    The groups are split for the length of a step only, so that checkpoints suit any strategy.
    """
    groups: list[dict[str, Any]] = []

    def split(*_: Any) -> None:
        groups[:] = optimizer.param_groups
        optimizer.param_groups = [
            group | {"params": members}
            for group in groups
            for kind in (True, False)
            if (members := [p for p in group["params"] if is_sharded(p) == kind])
        ]

    optimizer.register_step_pre_hook(split)
    optimizer.register_step_post_hook(lambda *_: setattr(optimizer, "param_groups", list(groups)))
