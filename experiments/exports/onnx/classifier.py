"""A classifier as an ONNX graph with its labels folded in."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.files import write_json
from tensorcode.lightning.classifier.writing import label_encodings, read_head
from tensorcode.lightning.contract import Example
from tensorcode.networks.layers import masked_mean
from tensorcode.networks.workspace import Workspace
from tensorcode.tools.confidence import Confidence, SeveralLabels

from .graphs import confidence_of, text_inputs, thresholds_of, write_graph
from .rankers import StandardRanker


class Classifier(StandardRanker):
    runner, title = "onnx_classifier", "classifier"
    int8_by_blocks = False  # choosing among labels stands the coarser rounding

    def __init__(self, module: Any) -> None:
        super().__init__(module)
        self.labels = self.tool.labels
        self.ids = [label["id"] for label in self.labels]
        self.several = SeveralLabels.read(self.tool.extras)
        #: If so, the rows of one call are the texts of one case.
        self.reads_evidence = "evidence" in self.tool.extras.get("columns", {}).get("fields", {})

    def write(self, folder: Path) -> None:
        self.write_tokenizer(folder)
        thresholds = thresholds_of(self.tool.extras)
        if several := self.several:
            scores = -several.leads(torch.zeros(len(self.ids), dtype=torch.float64), self.ids)
            thresholds["select_from"] = scores.sigmoid().tolist()
            thresholds["at_least_one"] = several.at_least_one
        write_json(folder / "thresholds.json", thresholds)
        write_json(folder / "labels.json", self.ids)
        network, judge = self.tool.rank, Confidence.read(self.tool.extras)
        centres, is_mean = self.tool.label_centres, _is_mean(network.workspace)
        with torch.no_grad():
            labels = network.candidate(label_encodings(self.tool)[1])
            # All that is left of a text of unknown words, whose confidence goes by its direction.
            silence = torch.zeros_like(labels[None, :1]), torch.ones(1, 1, dtype=torch.bool)
            rest = network.workspace(*silence).slots.mean(1)
        head = read_head(self.tool) if network.score.is_dot_product() else None
        linear = head and (torch.from_numpy(head.weight.T.copy()), torch.from_numpy(head.bias))

        def graph(ids: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
            states, mask = self.states(ids, mask), mask.bool()
            if self.reads_evidence:
                states, mask = states.flatten(0, 1)[None], mask.view(1, -1)
            if is_mean:
                summary = self.projected(masked_mean(states, mask)).tanh() + rest
            else:
                summary = network.workspace(self.projected(states), mask).slots.mean(1)
            if linear:
                scores = nn.functional.linear(summary, *linear)
            else:
                scores = network.score(network.query(summary), labels[None])
            leads = several.leads(scores, self.ids) if several else None
            confidence = confidence_of(judge, scores, summary, centres, leads)
            return scores.sigmoid() if several else scores.softmax(1), confidence

        inputs = text_inputs("texts" if self.reads_evidence else "batch")
        write_graph(folder, network, graph, inputs, ["probabilities", "confidence"])

    def item(self, record: Example) -> str | list[str]:
        case = self.tool.case_of(record.inputs, self.labels)
        texts: list[str] = self.tool.texts_of(case).context
        if case.candidates != self.labels or (texts[1:] and not self.reads_evidence):
            raise InputError(
                f"{record.place} has candidates or evidence of its own, which this classifier was "
                "not trained with and its ONNX graph does not take"
            )
        return texts if self.reads_evidence else texts[0]

    def expected(self, records: Sequence[Example]) -> list[Json]:
        names = "selected_id", "selected_ids", "confidence", "abstained"
        return [
            {name: receipt[name] for name in names if name in receipt}
            | {"probabilities": [candidate["probability"] for candidate in receipt["candidates"]]}
            for receipt in self.module.predict_records(self.tool, records)
        ]

    def made_up(self) -> list[Json]:
        named = [label["text"].replace("_", " ") + "?" for label in self.labels[:32]]
        evidence = [{"source_id": "note", "text": "What you observed"}] * self.reads_evidence
        texts = *self.texts(), *named
        return [{self.tool.keys.task: text, "evidence": evidence} for text in texts]

    def scores_in(self, results: list[Json]) -> Tensor:
        chances = torch.from_numpy(np.stack([one["probabilities"] for one in results])).double()
        return (chances.logit(1e-12) if self.several else chances.clamp(1e-45).log()).float()


def _is_mean(workspace: Workspace) -> bool:
    """Whether it gives tanh of the mean, so that the graph can do without its weights."""
    exact = copy.deepcopy(workspace)
    exact.start_as_exact_mean()
    return all(map(torch.equal, workspace.parameters(), exact.parameters()))
