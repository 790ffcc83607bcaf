"""The retrieval encoder as an ONNX graph, with its pooling and dense layers."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from tensorcode.files import write_json

from ..encoder import Encoder
from ..target import Target
from ..tokenizer_files import write_for_model
from .graphs import text_inputs, token_states, write_graph


def _weighted(states: Tensor, weights: Tensor) -> Tensor:
    return (states * weights).sum(1) / weights.sum(1)


#: Those of `networks.retrieval.pooling`, on padded states [B, L, h] and a float mask [B, L, 1].
POOLINGS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cls": lambda states, mask: states[:, 0],
    "max": lambda states, mask: states.where(mask > 0, -1e30).amax(1),
    "masked_mean": _weighted,
    "mean_sqrt_length": lambda states, mask: _weighted(states, mask) * mask.sum(1).sqrt(),
    "weighted_mean": lambda states, mask: _weighted(states, mask.cumsum(1) * mask),
    "last_token": lambda states, mask: _weighted(
        states, (mask.cumsum(1) == mask.sum(1, keepdim=True)) * mask
    ),
}


class OnnxEncoder(Encoder):
    runner, needs = "onnx_encoder", Target.needs

    def write(self, folder: Path) -> None:
        encoder, model = self.encoder, self.module.model

        def graph(ids: Tensor, mask: Tensor) -> Tensor:
            states, weights = token_states(model, ids, mask), mask.float().unsqueeze(2)
            vectors = encoder.pool.joined(
                [POOLINGS[k](states, weights) for k in encoder.pool.kinds]
            )
            return nn.functional.normalize(vectors) if encoder.settings["normalize"] else vectors

        prompts = {role: encoder.settings[f"{role}_prefix"] for role in ("query", "document")}
        write_json(folder / "prompts.json", prompts)
        write_for_model(folder, encoder.tokenizer, encoder.token_limit, model)
        write_graph(folder, encoder, graph, text_inputs(), ["sentence_embedding"])


def target(module: Any, settings: object) -> Target:
    return OnnxEncoder(module)
