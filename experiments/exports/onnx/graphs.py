"""Writing a network as `model.onnx`, and the pieces that several graphs share."""

import logging
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from tensorcode.checks import Json
from tensorcode.errors import InputError, is_out_of_memory
from tensorcode.networks import speedups
from tensorcode.networks.backbones.foundation import quiet_transformers
from tensorcode.tools.confidence import Confidence, signals_of

MODEL = "model.onnx"
#: Holds the weights of a model that is too large for one protobuf file.
WEIGHTS = "model.onnx.data"
_LARGEST_FILE = 1_800 * 2**20
_OPSET = 18

#: By name, an example of each input and the names of the axes that can have any size.
Inputs = Mapping[str, tuple[Tensor, Sequence[str]]]


def text_inputs(rows: str = "batch") -> Inputs:
    mask = (torch.arange(7) < torch.tensor([[7], [4], [5]])).long()
    return {"input_ids": (mask * 1, (rows, "tokens")), "attention_mask": (mask, (rows, "tokens"))}


class _Graph(nn.Module):
    def __init__(self, owner: nn.Module, function: Callable[..., Any]) -> None:
        super().__init__()
        self.owner, self.function = owner, function

    def forward(self, inputs: list[Tensor]) -> Any:
        return self.function(*inputs)


def write_graph(
    folder: Path,
    owner: nn.Module,
    function: Callable[..., Any],
    inputs: Inputs,
    outputs: Sequence[str],
    translations: Any = None,
) -> None:
    """`function` computes the outputs from the inputs, with the weights that `owner` holds."""
    for library in ("torch.onnx", "onnxscript"):  # they report each step that they do without
        logging.getLogger(library).setLevel(logging.ERROR)
    axes = [dict(enumerate(names)) for _, names in inputs.values()]
    with quiet_transformers(""), warnings.catch_warnings(action="ignore"), speedups.switched_off():
        try:
            program: Any = torch.onnx.export(
                _Graph(owner, function).eval(),
                ([example for example, _ in inputs.values()],),
                input_names=list(inputs),
                output_names=list(outputs),
                dynamic_shapes=(axes,),
                opset_version=_OPSET,
                custom_translation_table=translations,
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            if is_out_of_memory(error.__cause__ or error):
                raise MemoryError from error
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            raise InputError(f"PyTorch cannot write this network as ONNX: {cause:.300}") from error
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the paths of this machine
    program.model.graph.metadata_props.clear()
    program.save(folder / MODEL, external_data=is_large(owner))


def is_large(owner: nn.Module) -> bool:
    return sum(weight.nbytes for weight in owner.parameters()) > _LARGEST_FILE


def token_states(model: Any, ids: Tensor, mask: Tensor, **more: Tensor) -> Tensor:
    states: Tensor = model(input_ids=ids, attention_mask=mask, **more).last_hidden_state
    return states


def confidence_of(
    judge: Confidence,
    scores: Tensor,
    summary: Tensor | None = None,
    centres: Tensor | None = None,
    leads: Tensor | None = None,
) -> Tensor:
    """As the tool's, with a floor under the scores in place of infinities."""
    similarity = torch.zeros_like(scores[:, 0])
    if summary is not None and centres is not None:
        unit = nn.functional.normalize
        similarity = (unit(summary, eps=1e-8) * unit(centres, eps=1e-8)[scores.argmax(1)]).sum(1)
    # A lone candidate has nothing to be set against, and ONNX's sum over infinities is undefined.
    floored = torch.cat([scores, scores.amin(1, keepdim=True) - 1e3], 1)
    return judge(signals_of(floored, similarity, leads))


def thresholds_of(extras: Json) -> Json:
    return {"abstain_below": Confidence.read(extras).threshold}
