"""Lightning's DDP strategy for modules that reduce their own gradients, whole or in shards."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from lightning.pytorch.strategies import DDPStrategy
from torch import Tensor, distributed
from torch.optim import Optimizer

from tensorcode.lightning.fitting.sharding import Shards


class FlatDDPStrategy(DDPStrategy):
    """Leaves out PyTorch's wrapper, whose per-parameter hooks cannot be captured in CUDA graphs."""

    def configure_ddp(self) -> None:
        assert self.model is not None
        for parameter in self.model.parameters():
            if parameter.requires_grad:
                distributed.broadcast(parameter.data, src=0)


class ShardedStrategy(FlatDDPStrategy):
    """Its checkpoints hold whole tensors, so a run can go on under any other strategy."""

    def configure_ddp(self) -> None:
        super().configure_ddp()
        assert self.model is not None
        self.shards = Shards(self.model, self.root_device)

    def optimizer_state(self, optimizer: Optimizer) -> dict[str, Any]:
        def whole(part: Tensor) -> Tensor:
            joined = self.shards.joined(part)
            return joined.cpu() if self.is_global_zero else part

        return self._converted(optimizer.state_dict(), optimizer.param_groups, whole)

    def load_optimizer_state_dict(self, checkpoint: Mapping[str, Any]) -> None:
        (state,), groups = checkpoint["optimizer_states"], self.optimizers[0].param_groups
        own = self._converted(state, groups, self.shards.own_part)
        super().load_optimizer_state_dict({"optimizer_states": [own]})

    def _converted(
        self, state: dict[str, Any], groups: Sequence[Any], convert: Callable[[Tensor], Tensor]
    ) -> dict[str, Any]:
        """With `convert` applied to the moments of sharded parameters."""
        parameters = [parameter for group in groups for parameter in group["params"]]
        moments = {
            index: {
                name: convert(value)
                if value.ndim and parameters[index] in self.shards.twin_of
                else value
                for name, value in values.items()
            }
            for index, values in sorted(state["state"].items())
        }
        return state | {"state": moments}
