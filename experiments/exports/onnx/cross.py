"""The cross ranker as an ONNX graph. Its runner frames the pairs, as `Pairing` does here."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from onnxscript import opset18
from torch import Tensor, nn

from tensorcode.checks import Json
from tensorcode.files import write_json
from tensorcode.networks.backbones.classifier import head_logits
from tensorcode.networks.rankers.cross import Readings
from tensorcode.networks.rankers.links import LEADERS

from ..tokenizer_files import pad_id_of, write_tokenizer
from .graphs import text_inputs, thresholds_of, token_states, write_graph
from .rankers import StandardRanker

op: Any = opset18  # its annotations leave out the plain lists that it takes
_FLOAT, _INT64 = 1, 7  # ONNX's numbers for the types


class CrossRanker(StandardRanker):
    runner, title = "onnx_cross", "cross ranker"

    def write(self, folder: Path) -> None:
        network = self.tool.rank
        write_tokenizer(folder, self.tool.tokenizer.backend)
        write_json(folder / "thresholds.json", thresholds_of(self.tool.extras))
        frame = asdict(network.pairing) | {"pad": pad_id_of(network.foundation.model)}
        write_json(folder / "pairing.json", frame)
        if self.tool.labels:
            write_json(folder / "labels.json", [label["id"] for label in self.tool.labels])
        texts = text_inputs("readings")
        mask, axes = texts["attention_mask"]
        inputs = {
            **texts,
            "token_type_ids": (mask * 0, axes),
            "row_of": (mask * 2, axes),
            "candidate_of": (torch.tensor([0, 1, 1]), axes[:1]),
            "context_ids": (torch.arange(5), ["context_tokens"]),
            "candidate_ids": (torch.ones(2, 4, dtype=torch.int64), ["candidates", "opening"]),
            "task_length": (torch.tensor([3]), []),
        }
        write_graph(folder, network, self._read, inputs, self.outputs, _TRANSLATIONS)

    def _read(self, *inputs: Tensor) -> Any:
        ids, mask, segments, row_of, candidate_of, context, candidates, task_length = inputs
        network, tokens, count = self.tool.rank, context.shape[0], candidates.shape[0]
        model = network.foundation.model
        more = {"token_type_ids": segments} if any(network.pairing.segments) else {}
        states = token_states(model.base_model, ids, mask, **more)
        logits = head_logits(model, states[:, 0]).T
        # Masked candidates and tokens are added, so that no slice in the links depends on a size.
        filled = count + LEADERS
        is_own = candidate_of == torch.arange(filled).unsqueeze(1)
        top = logits.where(is_own, -1e4).amax(1)
        sums = ((logits - top.unsqueeze(1)).where(is_own, -1e4).exp() * is_own).sum(1)
        pooled = top + (sums / is_own.sum(1).clamp(min=1)).clamp(min=1e-30).log()
        counted = nn.functional.pad(states, (0, 1), value=1.0).flatten(0, 1)
        places = row_of.view(-1, 1).expand_as(counted)
        totals = counted.new_zeros(tokens + filled, counted.shape[1]).scatter_add(
            0, places, counted
        )
        means = (totals[:, :-1] / totals[:, -1:].clamp(min=1))[None]
        rows, own = means[:, torch.arange(tokens)], means[:, torch.arange(filled) + tokens]
        batch = {
            "states": Readings(pooled[None], rows, own),
            "context_ids": context[None],
            "context_mask": context[None] >= 0,
            "task_length": task_length,
            "candidate_ids": nn.functional.pad(candidates, (0, 32, 0, LEADERS), value=-1)[None],
            "candidate_mask": torch.arange(filled)[None] < count,
        }
        return self.results_of(network(batch).scores[:, torch.arange(count)])

    def made_up(self) -> list[Json]:
        # More candidates than there are leaders, too.
        many = [{"id": f"c{n}", "text": f"option {n} {n % 3}"} for n in range(LEADERS + 4)]
        keys = self.tool.keys
        return [*super().made_up(), {keys.task: "Option 2?", keys.candidates: many}]

    def notes(self) -> list[str]:
        labels = ["Give the labels of `labels.json` as the candidates."] * bool(self.tool.labels)
        return [*super().notes(), *labels, self.tool.rank.notes[-1]]


def _search_sorted(ordered: Any, wanted: Any, **_: Any) -> Any:
    is_below = op.Less(op.Unsqueeze(ordered, [-2]), op.Unsqueeze(wanted, [-1]))
    return op.Cast(op.ReduceSum(op.Cast(is_below, to=_FLOAT), [-1], keepdims=0), to=_INT64)


def _stable_sort(values: Any, stable: bool = True, dim: int = -1, descending: bool = False) -> Any:
    size = op.Gather(op.Shape(values), [dim])
    return op.TopK(values, size, axis=dim, largest=descending)  # ties keep their order


_TRANSLATIONS = {
    torch.ops.aten.searchsorted.Tensor: _search_sorted,
    torch.ops.aten.sort.stable: _stable_sort,
}
