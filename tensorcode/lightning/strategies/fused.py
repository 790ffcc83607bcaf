"""Strategies that take the fused step where nothing can tell it from Lightning's own."""

import gc
from collections.abc import Callable
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import BaseFinetuning, ModelPruning
from lightning.pytorch.plugins import MixedPrecision, Precision
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy, Strategy
from torch import Tensor, distributed
from torch.optim import Optimizer

from tensorcode.lightning.fitting.module import TrainingModule
from tensorcode.lightning.strategies.engine import StepEngine
from tensorcode.networks import speedups

#: One of DDP's buckets. With no more gradient than this, it has nothing to send early.
ONE_MESSAGE_BYTES = 25 * 2**20
_GRADIENT_HOOKS = (
    "on_before_backward",
    "on_after_backward",
    "on_before_optimizer_step",
    "on_before_zero_grad",
)
_STEP_HOOKS = (
    "training_step",
    "backward",
    "configure_gradient_clipping",
    "optimizer_step",
    "optimizer_zero_grad",
)


def _overrides(instance: object, parent: type, names: tuple[str, ...]) -> bool:
    return any(
        getattr(getattr(instance, n), "__func__", None) is not getattr(parent, n) for n in names
    )


def _can_fuse(trainer: Trainer) -> bool:
    """The fused step has no moment at which a hook could see or change ordinary gradients."""
    module, plugin = trainer.lightning_module, trainer.precision_plugin
    callbacks: list[Callback] = trainer.callbacks  # type: ignore[attr-defined]
    return (
        speedups.enabled()
        and isinstance(module, TrainingModule)
        and type(plugin) in (Precision, MixedPrecision)
        and plugin.precision != "16-mixed"
        and trainer.gradient_clip_algorithm != "value"
        and not _overrides(module, TrainingModule, _GRADIENT_HOOKS + _STEP_HOOKS)
        and not any(
            isinstance(callback, BaseFinetuning | ModelPruning)
            or _overrides(callback, Callback, _GRADIENT_HOOKS)
            for callback in callbacks
        )
    )


class _Fusing(Strategy):
    #: Whether this fit takes the fused step, and whether that replays CUDA graphs.
    is_fused = replays_graphs = False
    _engine: StepEngine | None = None

    @property
    def _module(self) -> TrainingModule:
        assert isinstance(self.lightning_module, TrainingModule)
        return self.lightning_module

    def _is_worth_fusing(self) -> bool:
        return True

    def setup(self, trainer: Trainer) -> None:
        if trainer.state.fn == "fit":
            self.is_fused = _can_fuse(trainer) and self._is_worth_fusing()
            on_gpu = self.is_fused and self.root_device.type == "cuda"
            self.replays_graphs = on_gpu and self._module.cuda_graphs and self._module.capturable
        super().setup(trainer)

    def on_train_start(self) -> None:
        if self.is_fused:
            self._engine = StepEngine(self._module, self.optimizers[0], graphs=self.replays_graphs)

    def training_step(self, *args: Any, **kwargs: Any) -> Any:
        if self._engine is None:
            return super().training_step(*args, **kwargs)
        step, batch_idx = args
        loss = self._engine.accumulate(step, is_last=self._module.ends_step(batch_idx))
        # `self.log` would take as long as a small model's whole step on a GPU.
        self._module.trainer.callback_metrics["train/loss"] = loss
        return loss

    def backward(self, closure_loss: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return closure_loss if self._engine else super().backward(closure_loss, *args, **kwargs)

    def optimizer_step(
        self, optimizer: Optimizer, closure: Callable[[], Any], *args: Any, **kwargs: Any
    ) -> Any:
        if self._engine is None:
            return super().optimizer_step(optimizer, closure, *args, **kwargs)
        loss = closure()
        self._engine.update()
        return loss

    def teardown(self) -> None:
        self._engine = None
        super().teardown()
        if self.replays_graphs:
            # Graphs and their stream hold memory that evaluation and later jobs could not reuse.
            gc.collect()
            torch.cuda.empty_cache()


class FusedStrategy(_Fusing, SingleDeviceStrategy):
    """One device. With a hook on gradients, it takes Lightning's own step instead."""


class FusedDDPStrategy(_Fusing, DDPStrategy):
    """One all-reduce a step for up to `most_bytes` of trained weights; otherwise PyTorch's DDP."""

    def __init__(self, most_bytes: float = ONE_MESSAGE_BYTES, **options: Any) -> None:
        super().__init__(**options)
        self.most_bytes = most_bytes

    def _trained(self) -> list[Tensor]:
        return [parameter for parameter in self._module.parameters() if parameter.requires_grad]

    def _is_worth_fusing(self) -> bool:
        return sum(parameter.nbytes for parameter in self._trained()) <= self.most_bytes

    def configure_ddp(self) -> None:
        if not self.is_fused:
            super().configure_ddp()
            return
        # The wrapper's per-parameter hooks cannot be captured in CUDA graphs.
        for parameter in self._trained():
            distributed.broadcast(parameter.data, src=0)
