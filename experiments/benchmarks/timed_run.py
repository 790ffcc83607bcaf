"""A real training run with a clock on its steps. The harness starts it as a process."""

import json
import sys
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from torch.utils.flop_counter import FlopCounterMode

from tensorcode.lightning.contract import Step
from tensorcode.networks.batches import Batch, to_device

from ..configuration.invocation import Invocation
from ..configuration.settings import Settings
from ..processes.interpreter import tune_interpreter
from ..run.training import train
from .peers.stopwatch import median_rate, now, report, with_peak

_COUNTED_STEPS = 8


class Clock(Callback):
    def __init__(self, warmup: int) -> None:
        self.warmup = warmup
        self.last_steps: deque[Step] = deque(maxlen=_COUNTED_STEPS)

    def on_train_batch_end(
        self, trainer: Trainer, module: Any, _: Any, step: Step, *__: Any
    ) -> None:
        self.last_steps.append(step)
        if trainer.global_step == self.warmup:
            self.start = now(), module.history.examples
        if trainer.global_step == trainer.max_steps:
            self.rate = (module.history.examples - self.start[1]) / (now() - self.start[0])
            self.module, self.precision = module, trainer.precision
            self.device = module.device


def matrix_share(clock: Clock) -> float:
    """The last steps' matrix arithmetic at the steady rate, over that of one large product."""
    module, steps = clock.module.to(clock.device).train(), clock.last_steps

    def run(function: Callable[[Batch], None], batch: Batch) -> None:
        function(to_device(batch, clock.device))

    with FlopCounterMode(display=False) as counter:
        for batch in (batch for step in steps for batch in module.pieces(step, run)):
            module.backward_batch(to_device(batch, clock.device))
    side = 8192 if clock.device.type == "cuda" else 1024
    dtype = torch.bfloat16 if clock.precision == "bf16-mixed" else torch.float32
    matrix = torch.randn(side, side, device=clock.device, dtype=dtype)
    peak = median_rate(lambda: matrix @ matrix, 2 * side**3, seconds=1)
    examples = sum(step.examples for step in steps)
    return float(counter.get_total_flops() / examples * clock.rate / peak)


def main() -> None:
    tune_interpreter()
    spec = json.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))
    settings = Settings.of(Invocation.parse("train", spec["overrides"]).compose())
    clock = Clock(spec["warmup"])
    train(settings, clock)
    artifact = str(Path(settings.output_dir) / "artifact")
    ended, results = now(), with_peak(clock.rate)
    share = matrix_share(clock)
    report(**results, artifact=artifact, matrix_share=share, extra_seconds=now() - ended)
