"""Ways to tune a transformers model in less memory: LoRA and gradient checkpointing."""

import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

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
        #: The weights that are in bf16, each with its values on the host if rounding changed them.
        self._halved: dict[nn.Parameter, Tensor | None] = {}
        if "rank" in given:
            rank = checks.integer(given["rank"], "lora.rank", maximum=MAX_DIMENSIONS)
            alpha = checks.number(given.get("alpha", 2 * rank), "lora.alpha", 1e-6)
            dropout = checks.number(given.get("dropout", 0), "lora.dropout", 0, 0.99)
            self.settings = {"rank": rank, "alpha": alpha, "dropout": dropout}
            self._tuner = _inject(model, r=rank, lora_alpha=alpha, lora_dropout=dropout)
        elif given:
            raise InputError(f"lora.{next(iter(given))} has no effect without lora.rank")

    @property
    def is_halved(self) -> bool:
        return bool(self._halved)

    def halve_frozen(self) -> None:
        """Keep the frozen matrices in bf16, to which mixed precision would round them anyway."""
        if self._tuner is None:
            return
        model = self._tuner.model
        # The sums of a T5's layers outgrow half precision, and they take the embeddings' type.
        kept = {model.get_input_embeddings().weight} if model.config.is_encoder_decoder else set()
        for name, weight in model.named_parameters():
            is_frozen = weight.ndim > 1 and not weight.requires_grad and weight not in kept
            if is_frozen and weight.dtype == torch.float32 and "relative_attention" not in name:
                half = weight.data.bfloat16()
                self._halved[weight] = None if half.float().equal(weight) else weight.data.cpu()
                weight.data = half

    def restore_frozen(self) -> None:
        """Give them their own values back, in float32."""
        while self._halved:
            weight, exact = self._halved.popitem()
            weight.data = weight.data.float() if exact is None else exact.to(weight.device)

    def exact_weights(self, module: nn.Module) -> dict[str, Tensor]:
        """By their names in `module`, the weights that `halve_frozen` has rounded."""
        named = module.named_parameters(remove_duplicate=False)
        return {name: exact for name, w in named if (exact := self._halved.get(w)) is not None}

    def merge(self) -> None:
        """Fold the adapters into the weights, which leaves the model with its standard tensors."""
        self.restore_frozen()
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
