"""Optimiser settings, and the parameter groups that they describe."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Self

from torch import nn

from tensorcode import checks
from tensorcode.errors import InputError
from tensorcode.networks.rankers.links import Links
from tensorcode.training.schedules import SCHEDULES


@dataclass(frozen=True)
class Optimization:
    lr: float = 1e-3
    foundation_lr: float | None = None  # for pretrained weights; None means `lr`
    embedding_lr: float | None = None  # for embedding tables trained from scratch; likewise
    link_lr: float | None = None  # for a cross ranker's links between candidates; likewise
    weight_decay: float = 0.01
    beta1: float = 0.9
    beta2: float = 0.999
    warmup: float = 0.1  # a share of all steps if below 1, else a number of steps
    schedule: str = "linear"
    clip: float = 1.0  # the largest gradient norm; 0 switches clipping off

    def __post_init__(self) -> None:
        checks.choice(self.schedule, "optimizer.schedule", SCHEDULES)
        for name, value in vars(self).items():
            if name != "schedule" and value is not None:
                highest = 1 - 1e-9 if name.startswith("beta") else float("inf")
                checks.number(value, f"optimizer.{name}", 0, highest)

    def overridden(self, settings: Mapping[str, Any] | None) -> Self:
        """With the settings that are not null. A new `lr` scales the other rates along."""
        given = checks.fields(settings or {}, "optimizer", optional=[f.name for f in fields(self)])
        given = {name: value for name, value in given.items() if value is not None}
        ratio = checks.number(given.get("lr", self.lr), "optimizer.lr", 0) / self.lr
        rates = {name: getattr(self, name) for name in ("foundation_lr", "embedding_lr", "link_lr")}
        scaled = {name: rate * ratio for name, rate in rates.items() if rate is not None}
        return replace(self, **scaled | given)

    def rate_share(self, total_steps: float) -> Callable[[int], float]:
        """The share of the peak rate at each step. A run without an end keeps the peak."""
        total = int(total_steps) if 0 < total_steps < math.inf else 0
        warmup = round(self.warmup * total if self.warmup < 1 else self.warmup)
        schedule = SCHEDULES[self.schedule if total else "constant"]
        return lambda step: schedule(step, warmup, total)

    def groups(self, model: nn.Module) -> list[dict[str, Any]]:
        """Trainable parameters by peak rate and decay. Only matrices decay."""
        rates: dict[nn.Parameter, float] = {}
        # Parents come before their children, so an embedding inside a foundation keeps its rate.
        for module in model.modules():
            if hasattr(module, "base_model_prefix"):
                rate = self.foundation_lr
            elif isinstance(module, Links):
                rate = self.link_lr
            elif isinstance(module, nn.Embedding):
                rate = self.embedding_lr
            else:
                continue
            for parameter in module.parameters():
                rates.setdefault(parameter, self.lr if rate is None else rate)
        groups: dict[tuple[float, float], list[nn.Parameter]] = {}
        for parameter in model.parameters():
            if parameter.requires_grad:
                decay = self.weight_decay if parameter.ndim > 1 else 0.0
                groups.setdefault((rates.get(parameter, self.lr), decay), []).append(parameter)
        if not groups:
            raise InputError("every weight is frozen, so there is nothing to train")
        return [
            {"params": members, "lr": rate, "weight_decay": decay}
            for (rate, decay), members in groups.items()
        ]
