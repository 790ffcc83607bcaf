"""Ways to tune a transformers model in less memory: LoRA and gradient checkpointing."""

import warnings
from collections.abc import Mapping
from typing import Any

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.limits import MAX_DIMENSIONS
from tensorcode.networks.speedups.dropout import cheapen_dropout


class Lora:
    """Low-rank adapters on every linear layer of a model but its output head, through peft.

    They are added in place and the model's own weights are frozen. Without a `rank` in the
    settings, nothing is done.
    """

    def __init__(self, model: Any, settings: Mapping[str, Any] | None) -> None:
        given = checks.fields(settings or {}, "lora", optional=("rank", "alpha", "dropout"))
        given = {name: value for name, value in given.items() if value is not None}
        #: Empty when LoRA is off.
        self.settings: Json = {}
        self._tuner: Any = None
        if "rank" in given:
            rank = checks.integer(given["rank"], "lora.rank", maximum=MAX_DIMENSIONS)
            alpha = checks.number(given.get("alpha", 2 * rank), "lora.alpha", 1e-6)
            dropout = checks.number(given.get("dropout", 0), "lora.dropout", 0, 0.99)
            self.settings = {"rank": rank, "alpha": alpha, "dropout": dropout}
            self._tuner = _inject(model, r=rank, lora_alpha=alpha, lora_dropout=dropout)
        elif given:
            raise InputError(f"lora.{next(iter(given))} has no effect without lora.rank")

    def merge(self) -> None:
        """Fold the adapters into the weights, which leaves the model with its standard tensors."""
        if self._tuner is not None:
            with warnings.catch_warnings():
                # peft takes a head that was never tied for one that merging has untied.
                warnings.filterwarnings("ignore", "Input and output embeddings are no longer tied")
                self._tuner.merge_and_unload()
            self._tuner = None


def _inject(model: Any, **settings: Any) -> Any:
    try:
        from peft import LoraConfig, LoraModel
    except ImportError:
        raise InputError("lora needs peft: pip install 'tensorcode-lightning[lora]'") from None
    tuner = LoraModel(model, LoraConfig(target_modules="all-linear", **settings), "default")
    cheapen_dropout(model)
    return tuner


def checkpoint_gradients(model: Any) -> None:
    """Recompute each layer's activations in the backward pass instead of keeping them."""
    if not model.supports_gradient_checkpointing:
        raise InputError(f"a {model.config.model_type} model has no gradient checkpointing")
    # transformers is renaming this method.
    enable = getattr(model, "activation_checkpointing_enable", model.gradient_checkpointing_enable)
    enable()
