"""Training Investigators and Decisions on feedback."""

from collections import Counter
from itertools import islice
from typing import Any

import numpy as np

from tensorcode import checks
from tensorcode.lightning.base import Scored
from tensorcode.lightning.contract import Rows, Start
from tensorcode.lightning.evaluation.baselines import ranking_baselines, right_candidates
from tensorcode.lightning.evaluation.choices import (
    choice_metrics,
    choice_results,
    fitted_temperature,
)
from tensorcode.lightning.investigator.report import InvestigatorReporter
from tensorcode.lightning.metrics import Metrics
from tensorcode.lightning.ranker import RankerModule
from tensorcode.lightning.ranker.data import FeedbackData
from tensorcode.lightning.ranker.labels import hypotheses_for
from tensorcode.lightning.ranker.start import starting_ranker
from tensorcode.networks.batches import Array, Batch, LossTerms, to_device
from tensorcode.networks.layers import evaluating
from tensorcode.networks.losses import cross_entropy, weighted
from tensorcode.tools.decision import Decision
from tensorcode.tools.investigator import Investigator
from tensorcode.tools.ranker import Ranker

_ROWS_FOR_MAJORITY = 50_000


class InvestigatorModule(RankerModule[FeedbackData]):
    tool_class = Investigator
    monitor = "accuracy"

    def __init__(
        self,
        tool: Ranker,
        *,
        label_smoothing: float | None = None,
        focal_gamma: float = 0.0,
        calibrate: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(tool, **options)
        if label_smoothing is None:
            label_smoothing = 0.05 if tool.rank.foundation else 0.1
        self.label_smoothing = checks.number(label_smoothing, "loss.label_smoothing", 0, 0.99)
        self.focal_gamma = checks.number(focal_gamma, "loss.focal_gamma", 0)
        self.calibrate = checks.boolean(calibrate, "calibrate")
        self.temperature: float | None = None

    @classmethod
    def build_tool(cls, start: Start, data: FeedbackData) -> Ranker:
        counts = data.label_counts
        own_texts = [*counts, "*"] if counts else []
        tool = starting_ranker(cls.tool_class, start, data, own_texts, warm_scale=1.0)
        if counts:
            tool.extras["labels"] = hypotheses_for(list(counts), tool)
        if counts.total():
            tool.extras["majority_label"] = counts.most_common(1)[0][0]
        return tool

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

    def finish(self) -> None:
        """Label smoothing leaves probabilities too low, so a temperature goes into the head."""
        if not self.calibrate:
            return
        steps = self.data.evaluation_steps("val")
        batches = (to_device(batch, self.device) for step in steps for batch in step.batches)
        with evaluating(self.tool):
            scored = ((self.scores(batch, self.workspace_ablation), batch) for batch in batches)
            self.temperature = fitted_temperature(scored)
            self.tool.rank.rescale(1 / (self.temperature or 1), 0)

    def score_batch(self, batch: Batch, ablation: str | None) -> Scored:
        return choice_results(self.scores(batch, ablation), batch)

    def measure(self, rows: Rows, split: str) -> Metrics:
        return choice_metrics(rows)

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

    def reporter(self) -> InvestigatorReporter:
        return InvestigatorReporter(self.tool, self.data, self.temperature)


class DecisionModule(InvestigatorModule):
    tool_class = Decision
