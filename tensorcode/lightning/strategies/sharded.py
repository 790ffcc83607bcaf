"""Lightning's strategy for FSDP2, with checkpoints that any strategy and any ranks can resume."""

import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning.pytorch.strategies import ModelParallelStrategy, Strategy
from torch import Tensor
from torch.optim import Optimizer

from tensorcode.lightning.fitting.checkpoint_files import (
    SHARDS,
    AtomicCheckpointIO,
    join_shards,
    read_checkpoint,
    shard_file,
    write_checkpoint,
)
from tensorcode.lightning.fitting.gradients import is_sharded, local


class ShardedStrategy(ModelParallelStrategy):
    """Each rank saves its own part of the optimiser state, which is two thirds of a checkpoint.

    The weights go to rank 0's host one at a time, so that the file alone can be evaluated.
    """

    @property
    def lightning_restore_optimizer(self) -> bool:
        return True

    def lightning_module_state_dict(self) -> dict[str, Any]:
        def whole(tensor: Any) -> Any:
            if not is_sharded(tensor):
                return tensor
            gathered = tensor.full_tensor()
            return gathered.cpu() if self.is_global_zero else None

        state = Strategy.lightning_module_state_dict(self)
        return {name: whole(tensor) for name, tensor in state.items()}

    def optimizer_state(self, optimizer: Optimizer) -> dict[str, Any]:
        return Strategy.optimizer_state(self, optimizer)

    def save_checkpoint(
        self, checkpoint: dict[str, Any], filepath: Any, storage_options: Any = None
    ) -> None:
        path, mark = self.broadcast((Path(filepath), uuid.uuid4().hex[:8]))
        for stored in checkpoint.get("optimizer_states", ()):
            stored["state"] = state = {n: dict(values) for n, values in stored["state"].items()}
            own = {
                (index, name): local(values.pop(name))
                for index, values in state.items()
                for name in list(values)
                if is_sharded(values[name])
            }
            # A new folder each time, so that the earlier checkpoint stays whole until this one is.
            folder = f"{path.name}.shards-{mark}"
            write_checkpoint(own, shard_file(path, folder, self.global_rank))
            checkpoint[SHARDS] = {"folder": folder, "ranks": self.world_size}
            self.barrier()
        if self.is_global_zero:
            AtomicCheckpointIO().save_checkpoint(checkpoint, path)

    def remove_checkpoint(self, filepath: Any) -> None:
        if self.is_global_zero:
            AtomicCheckpointIO().remove_checkpoint(filepath)

    def load_checkpoint(self, checkpoint_path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        path = Path(checkpoint_path)
        checkpoint = read_checkpoint(path, mmap=True)
        return join_shards(checkpoint, path, self._moment) if self.optimizers else checkpoint

    def load_model_state_dict(self, checkpoint: Mapping[str, Any], strict: bool = True) -> None:
        assert self.lightning_module is not None
        own = self.lightning_module.state_dict()
        state = {
            name: _like(own.get(name), whole) for name, whole in checkpoint["state_dict"].items()
        }
        self.lightning_module.load_state_dict(state, strict)

    def load_optimizer_state_dict(self, checkpoint: Mapping[str, Any]) -> None:
        (stored,) = checkpoint["optimizer_states"]
        state = {
            index: {name: self._moment(index, value) for name, value in values.items()}
            for index, values in stored["state"].items()
        }
        self.optimizers[0].load_state_dict(stored | {"state": state})

    def _moment(self, index: int, value: Tensor) -> Tensor:
        parameters = [p for group in self.optimizers[0].param_groups for p in group["params"]]
        return _like(parameters[index], value)


def _like(parameter: Any, whole: Tensor) -> Tensor:
    """This rank's part of a tensor, cut as the parameter is."""
    from torch.distributed.tensor import distribute_tensor

    if is_sharded(whole):
        return whole
    if not (is_sharded(parameter) and whole.ndim):
        return whole.clone()  # of a mapped file, which the next save replaces
    return distribute_tensor(
        whole, parameter.device_mesh, parameter.placements, src_data_rank=None
    ).clone()
