"""Learning-rate schedules, as the share of the peak rate at a step counted from 0."""

import math
from collections.abc import Callable


def _warm_then(decay: Callable[[float], float], step: int, warmup: int, total: int) -> float:
    if step < warmup:
        return (step + 1) / warmup
    return decay(min((step - warmup) / max(total - warmup, 1), 1.0))


def warmup_linear(step: int, warmup: int, total: int) -> float:
    return _warm_then(lambda done: 1 - done, step, warmup, total)


def warmup_cosine(step: int, warmup: int, total: int) -> float:
    return _warm_then(lambda done: (1 + math.cos(math.pi * done)) / 2, step, warmup, total)


def warmup_constant(step: int, warmup: int, total: int) -> float:
    return _warm_then(lambda done: 1.0, step, warmup, total)


SCHEDULES = {"linear": warmup_linear, "cosine": warmup_cosine, "constant": warmup_constant}
