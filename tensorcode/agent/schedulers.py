"""Learning rates by step, for training loops of your own."""

from tensorcode import checks
from tensorcode.training.schedules import warmup_cosine, warmup_linear


class WarmupLinearScheduler:
    """Rises to `base_lr` over `warmup_steps`, then falls in a line to 0 at `total_steps`."""

    _share = staticmethod(warmup_linear)

    def __init__(self, base_lr: float, warmup_steps: int, total_steps: int) -> None:
        self.base_lr = checks.number(base_lr, "base_lr", minimum=0)
        self.total_steps = checks.integer(total_steps, "total_steps")
        self.warmup_steps = checks.integer(warmup_steps, "warmup_steps", 0, self.total_steps)

    def step(self, t: int) -> float:
        """The learning rate at step `t`, counted from 0."""
        step = checks.integer(t, "t", minimum=0)
        return self.base_lr * self._share(step, self.warmup_steps, self.total_steps)


class WarmupCosineScheduler(WarmupLinearScheduler):
    """The same warm-up, then half a cosine."""

    _share = staticmethod(warmup_cosine)
