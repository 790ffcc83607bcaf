"""BERT's layers for prediction on a CPU: no module calls, and each GELU inside its product."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from tensorcode.networks.backbones.packed_attention import Layout, attend
from tensorcode.networks.speedups.linear import QuickLinear, product, suits_onednn

_KINDS = {"bert", "roberta", "xlm-roberta"}
_TYPICAL_QUERY = 16  # tokens


class _Product(NamedTuple):
    weight: Tensor
    bias: Tensor

    def __call__(self, rows: Tensor, then: str = "none") -> Tensor:
        return product(rows, *self, then)


class FlatBert:
    def __init__(self, model: Any, *, laid_out: bool = False) -> None:
        """With `laid_out`, the weights are copied into the order that suits one short text."""

        def product_of(layer: nn.Linear) -> _Product:
            weight: Tensor = layer.weight
            if laid_out:
                weight = torch.ops.mkldnn._reorder_linear_weight(weight.detach(), _TYPICAL_QUERY)
            return _Product(weight, layer.bias)

        self._embeddings, self._heads = model.embeddings, model.config.num_attention_heads
        self._layers = [
            (
                [product_of(linear) for linear in _linears(layer)],
                [_arguments(part.output.LayerNorm) for part in (layer.attention, layer)],
            )
            for layer in model.encoder.layer
        ]

    @staticmethod
    def suits(model: Any) -> bool:
        """Whether it gives what the model itself would, right now."""
        config: Any = getattr(model, "config", None)
        if getattr(config, "model_type", None) not in _KINDS:
            return False
        return (
            not model.training
            and config.hidden_act == "gelu"
            and not config.is_decoder
            and all(
                # Adapters replace a layer, and sharding its `forward`.
                type(linear) is QuickLinear
                and "forward" not in vars(linear)
                and suits_onednn(linear.weight)
                for layer in model.encoder.layer
                for linear in _linears(layer)
            )
        )

    def states(self, inputs: dict[str, Tensor], layout: Layout) -> Tensor:
        """The last hidden state [T, h], from the arguments of the model's embeddings."""
        states: Tensor = self._embeddings(**inputs).squeeze(0)
        for (*looks, merge, widen, narrow), (first, second) in self._layers:
            query, key, value = (look(states).view(len(states), self._heads, -1) for look in looks)
            mixed = attend(query, key, value, layout, query.shape[2] ** -0.5, 0.0).flatten(1)
            states = torch.layer_norm(merge(mixed).add_(states), *first)
            states = torch.layer_norm(narrow(widen(states, "gelu")).add_(states), *second)
        return states


def _linears(layer: Any) -> list[Any]:
    own, after = layer.attention.self, layer.attention.output
    feed_forward = layer.intermediate.dense, layer.output.dense
    return [own.query, own.key, own.value, after.dense, *feed_forward]


def _arguments(norm: nn.LayerNorm) -> tuple[Any, ...]:
    return norm.normalized_shape, norm.weight, norm.bias, norm.eps
