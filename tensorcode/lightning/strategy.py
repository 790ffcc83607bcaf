"""Lightning's DDP strategy for modules that reduce their own gradients."""

from lightning.pytorch.strategies import DDPStrategy
from torch import distributed


class FlatDDPStrategy(DDPStrategy):
    """Leaves out PyTorch's wrapper, whose per-parameter hooks cannot be captured in CUDA graphs."""

    def configure_ddp(self) -> None:
        assert self.model is not None
        for parameter in self.model.parameters():
            if parameter.requires_grad:
                distributed.broadcast(parameter.data, src=0)

    def _register_ddp_hooks(self) -> None:
        """There is no wrapper to hook into."""
