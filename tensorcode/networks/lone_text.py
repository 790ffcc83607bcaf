"""One short text through a small BERT on a CPU, as when memory is searched.

At that size half of the time goes into calling modules and laying out weights for oneDNN. Here the
layers are flat, and their weights are laid out once.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from tensorcode.networks.products import QuickLinear

_TYPICAL_TOKENS = 16
_WIDEST = 512  # a larger model would gain little for a large copy


class _Product(NamedTuple):
    weight: Tensor
    bias: Tensor

    @classmethod
    def of(cls, *layers: nn.Linear) -> "_Product":
        weight = torch.cat([layer.weight.detach() for layer in layers])
        laid_out = torch.ops.mkldnn._reorder_linear_weight(weight, _TYPICAL_TOKENS)
        return cls(laid_out, torch.cat([layer.bias.detach() for layer in layers]))

    def __call__(self, rows: Tensor, then: str = "none") -> Tensor:
        result: Tensor = torch.ops.mkldnn._linear_pointwise.default(rows, *self, then, [], "none")
        return result


class LoneText:
    """A copy of the weights as they are now."""

    def __init__(self, model: Any) -> None:
        self._embeddings, self._heads = model.embeddings, model.config.num_attention_heads
        self._layers = []
        for layer in model.encoder.layer:
            own, after = layer.attention.self, layer.attention.output
            groups = [[own.query, own.key, own.value], [after.dense]]
            groups += [[layer.intermediate.dense], [layer.output.dense]]
            norms = [_arguments(part.LayerNorm) for part in (after, layer.output)]
            self._layers.append(([_Product.of(*group) for group in groups], norms))

    @staticmethod
    def suits(model: Any) -> bool:
        config: Any = getattr(model, "config", None)
        return (
            getattr(config, "model_type", None) == "bert"
            and config.hidden_act == "gelu"
            and not config.is_decoder
            and config.hidden_size <= _WIDEST
            and (model.device.type, model.dtype) == ("cpu", torch.float32)
            and all(type(layer.output.dense) is QuickLinear for layer in model.encoder.layer)
        )

    @torch.inference_mode()
    def states(self, ids: list[int]) -> Tensor:
        """The last hidden state [tokens, h], without dropout."""
        tables = self._embeddings
        rows = tables.word_embeddings.weight[ids] + tables.token_type_embeddings.weight[0]
        states: Tensor = tables.LayerNorm(rows + tables.position_embeddings.weight[: len(ids)])
        for (look, merge, widen, narrow), (first, second) in self._layers:
            query, key, value = (
                look(states).view(1, len(ids), 3, self._heads, -1).transpose(1, 3).unbind(2)
            )
            mixed = nn.functional.scaled_dot_product_attention(query, key, value).transpose(1, 2)
            states = torch.layer_norm(merge(mixed.reshape(len(ids), -1)).add_(states), *first)
            states = torch.layer_norm(narrow(widen(states, "gelu")).add_(states), *second)
        return states


def _arguments(norm: nn.LayerNorm) -> tuple[Any, ...]:
    return norm.normalized_shape, norm.weight, norm.bias, norm.eps
