"""Training Investigators and Decisions on feedback."""

from collections import Counter
from itertools import islice
from typing import Any

import numpy as np
import torch

from tensorcode import checks
from tensorcode.lightning import metrics
from tensorcode.lightning.base import Scored
from tensorcode.lightning.baselines import ranking_baselines, right_candidates
from tensorcode.lightning.contract import Details, Rows, Start
from tensorcode.lightning.labels import hypotheses_for
from tensorcode.lightning.metrics import Metrics
from tensorcode.lightning.ranker import RankerModule
from tensorcode.networks.batches import Array, Batch, LossTerms
from tensorcode.networks.losses import cross_entropy, weighted
from tensorcode.tools.decision import Decision
from tensorcode.tools.investigator import Investigator
from tensorcode.tools.ranker import Ranker

_ROWS_FOR_MAJORITY = 50_000
_SHOWN_MISTAKES = 25


class InvestigatorModule(RankerModule):
    tool_class = Investigator
    monitor = "accuracy"

    def __init__(
        self,
        tool: Ranker,
        *,
        label_smoothing: float | None = None,
        focal_gamma: float = 0.0,
        **options: Any,
    ) -> None:
        super().__init__(tool, **options)
        if label_smoothing is None:
            label_smoothing = 0.05 if tool.rank.foundation else 0.1
        self.label_smoothing = checks.number(label_smoothing, "loss.label_smoothing", 0, 0.99)
        self.focal_gamma = checks.number(focal_gamma, "loss.focal_gamma", 0)

    @classmethod
    def build_tool(cls, start: Start, data: Any) -> Ranker:
        tool = super().build_tool(start, data)
        if counts := data.label_counts:
            tool.extras["labels"] = hypotheses_for(list(counts), tool)
        if counts.total():
            tool.extras["majority_label"] = counts.most_common(1)[0][0]
        return tool

    @classmethod
    def own_texts(cls, data: Any) -> list[str]:
        return [*data.label_counts, "*"] if data.label_counts else []

    @classmethod
    def warm_scale(cls, tool: Ranker) -> float:
        return 1.0

    def loss_terms(self, batch: Batch) -> LossTerms:
        scores = self.scores(batch, self.workspace_ablation)
        losses = cross_entropy(
            scores,
            batch["target_index"],
            batch["target_value"].float(),
            batch["candidate_mask"],
            smoothing=self.label_smoothing,
            focal_gamma=self.focal_gamma,
        )
        on_labels = weighted(losses, batch["weight"] * batch["target_mask"][:, 0])
        return self.distillation.of_choices(on_labels, scores, batch)

    def score_batch(self, batch: Batch, ablation: str | None) -> Scored:
        mask, indices, shares = (
            batch["candidate_mask"],
            batch["target_index"],
            batch["target_value"],
        )
        scores = self.scores(batch, ablation).masked_fill(~mask, -torch.inf)
        is_right = shares >= shares.amax(1, keepdim=True) - 1e-6
        order = scores.argsort(dim=1, descending=True, stable=True)
        places = order.argsort(dim=1).gather(1, indices) + 1
        first_place, nearest = places.masked_fill(~is_right, scores.shape[1] + 1).min(1)
        return {
            "loss": cross_entropy(scores, indices, shares.float(), mask),
            "choice": order[:, 0],
            "top_score": scores.amax(1),
            "confidence": scores.softmax(1).amax(1),
            "truth": indices.gather(1, nearest.unsqueeze(1)).squeeze(1),
            "place": first_place,
            "right_count": is_right.sum(1),
            "all_on_top": (places * is_right).amax(1) == is_right.sum(1),
        }

    def measure(self, rows: Rows, split: str) -> Metrics:
        correct = rows["place"] == 1
        results = {
            "accuracy": metrics.proportion(correct),
            "mrr": metrics.within(metrics.mean(1 / rows["place"]), 0, 1),
            "ece": metrics.calibration_error(rows["confidence"], correct),
            "loss": metrics.within(metrics.mean(rows["loss"])),
        }
        if rows["right_count"].max() > 1:
            results["all_on_top"] = metrics.proportion(rows["all_on_top"])
        return results

    def row_scores(self, rows: Rows, split: str) -> Array:
        return np.equal(rows["place"], 1)

    def baselines(self, split: str, rows: Rows) -> dict[str, Metrics]:
        examples = ((case, self.data.target_of(r, case)) for r, case in self.data.cases(split))
        return ranking_baselines(examples, self._times_right())

    def _times_right(self) -> Counter[str]:
        majority = self.tool.extras.get("majority_label")
        counts = Counter(label["text"] for label in self.tool.labels if label["id"] == majority)
        if not counts and "train" in self.data.splits:
            for record, case in islice(self.data.cases("train"), _ROWS_FOR_MAJORITY):
                if record.target is not None:
                    right = right_candidates(self.data.target_of(record, case))
                    counts.update(case.candidates[index]["text"] for index in right)
        return counts

    def details(self, rows: Rows, split: str) -> Details:
        wrong = np.flatnonzero(rows["place"] > 1)
        worst = wrong[np.argsort(-rows["loss"][wrong])[:_SHOWN_MISTAKES]]
        mistakes = [
            {
                "question": case.task,
                "evidence": " | ".join(source["text"] for source in case.evidence),
                "right": case.candidates[rows["truth"][row]]["text"],
                "chosen": case.candidates[rows["choice"][row]]["text"],
                "confidence": f"{rows['confidence'][row]:.0%}",
            }
            for row, (_, case) in zip(worst, self.data.cases(split, worst), strict=True)
        ]
        named = [
            (case.candidates[truth]["id"], case.candidates[choice]["id"])
            for (_, case), truth, choice in zip(
                self.data.cases(split), rows["truth"], rows["choice"], strict=True
            )
        ]
        truths, choices = zip(*named, strict=True)
        return Details(mistakes, (truths, choices), (rows["confidence"], rows["place"] == 1))

    def notes(self) -> list[str]:
        uncalibrated = "Probabilities are not calibrated; `ece` says how far off they were."
        return [uncalibrated, *super().notes()]


class DecisionModule(InvestigatorModule):
    tool_class = Decision
