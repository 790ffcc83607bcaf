"""Training Planners on observed outcomes."""

from typing import Any

import torch

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.lightning import metrics
from tensorcode.lightning.base import Scored
from tensorcode.lightning.contract import Rows, Start
from tensorcode.lightning.metrics import Metrics
from tensorcode.lightning.planner.report import PlannerReporter
from tensorcode.lightning.ranker import RankerModule
from tensorcode.lightning.ranker.data import OutcomeData
from tensorcode.lightning.ranker.start import starting_ranker
from tensorcode.networks.batches import Array, Batch, LossTerms
from tensorcode.networks.losses import squared_error, weighted
from tensorcode.tools.planner import Planner
from tensorcode.tools.ranker import Ranker


class PlannerModule(RankerModule[OutcomeData]):
    """During `fit` the head predicts standardised outcomes; before and after, their own units."""

    tool_class = Planner
    monitor = "rmse"

    def __init__(self, tool: Ranker, **options: Any) -> None:
        super().__init__(tool, **options)
        self.centre, self.spread = 0.0, 1.0
        self._standardised = False

    @classmethod
    def build_tool(cls, start: Start, data: OutcomeData) -> Ranker:
        # Similarity says little about an outcome, so a new Planner starts at the mean.
        tool = starting_ranker(cls.tool_class, start, data, [], warm_scale=0.0)
        if not start.init_from:
            tool.extras["outcomes"] = None  # `begin` puts a new head into the outcomes' units
        return tool

    def begin(self) -> None:
        is_new = self.tool.extras.get("outcomes", {}) is None
        if "train" in self.data.splits:
            outcomes = self.data.outcomes("train")
            centre, spread = float(outcomes.mean()), float(outcomes.std())
            spread = spread if spread > 1e-9 * abs(centre) else abs(centre) or 1.0
            self.tool.extras["outcomes"] = {"mean": centre, "spread": spread}
        self._read_units()
        if is_new:
            self.tool.rank.rescale(self.spread, self.centre)

    def _read_units(self) -> None:
        if stored := self.tool.extras.get("outcomes"):
            stored = checks.fields(stored, "extras.outcomes", ("mean", "spread"))
            self.centre = checks.number(stored["mean"], "extras.outcomes.mean")
            self.spread = checks.number(stored["spread"], "extras.outcomes.spread", 0)

    def _standardise(self, wanted: bool) -> None:
        if wanted != self._standardised:
            back = (self.spread, self.centre)
            there = (1 / self.spread, -self.centre / self.spread)
            self.tool.rank.rescale(*(there if wanted else back))
            self._standardised = wanted

    def on_train_start(self) -> None:
        super().on_train_start()
        self._standardise(True)

    def on_predict_start(self) -> None:
        self._standardise(False)

    def teardown(self, stage: str) -> None:
        super().teardown(stage)
        self._standardise(False)

    def finish(self) -> None:
        self._standardise(False)

    def load_trained(self, checkpoint: Json) -> None:
        super().load_trained(checkpoint)
        self._standardise(False)

    def on_save_checkpoint(self, checkpoint: Json) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["tensorcode"]["standardised"] = self._standardised

    def on_load_checkpoint(self, checkpoint: Json) -> None:
        super().on_load_checkpoint(checkpoint)
        ours = checkpoint["tensorcode"]
        self._standardised = ours.get("standardised", True)
        if "tool" in ours:
            self.tool.extras["outcomes"] = ours["tool"]["extras"].get("outcomes")
        self._read_units()

    def loss_terms(self, batch: Batch) -> LossTerms:
        outcomes = ((batch["target_value"] - self.centre) / self.spread).float()
        scores = self.scores(batch, self.workspace_ablation)
        errors = squared_error(scores, batch["target_index"], outcomes)
        on_labels = weighted(errors, batch["target_mask"] * batch["weight"].unsqueeze(1))
        return self.distillation.of_outcomes(on_labels, scores, batch, self.centre, self.spread)

    def score_batch(self, batch: Batch, ablation: str | None) -> Scored:
        scores = self.scores(batch, ablation).double()
        if self._standardised:
            scores = scores * self.spread + self.centre
        plans, indices = batch["candidate_mask"], batch["target_index"]
        observed, outcomes = batch["target_mask"], batch["target_value"]
        top_score, choice = scores.masked_fill(~plans, -torch.inf).max(1)
        counts = observed.sum(1)
        # Tied plans share the pick, so that the order of a file cannot pass for skill.
        on_top = observed & (scores.gather(1, indices) == top_score.unsqueeze(1))
        return {
            "squared_error": ((scores.gather(1, indices) - outcomes).square() * observed).sum(1),
            "error_of_mean": ((self.centre - outcomes).square() * observed).sum(1),
            "observed": counts,
            "choice": choice,
            "top_score": top_score,
            "comparable": (counts == plans.sum(1)) & (counts > 1),
            "picked": (outcomes * on_top).sum(1) / on_top.sum(1).clamp(min=1),
            "at_random": (outcomes * observed).sum(1) / counts,
        }

    def measure(self, rows: Rows, split: str) -> Metrics:
        error = metrics.within(metrics.mean(rows["squared_error"], rows["observed"]))
        results = {"rmse": metrics.root(error), "loss": error}
        # A pick can be judged only where every plan of the record was tried.
        if (judged := rows["comparable"]).any():
            picked, at_random = rows["picked"][judged], rows["at_random"][judged]
            results["picked_outcome"] = metrics.mean(picked)
            results["gain_over_random"] = metrics.mean(picked - at_random)
        return results

    def row_scores(self, rows: Rows, split: str) -> Array:
        """Each row's share in the RMSE, to first order."""
        errors, counts = rows["squared_error"], rows["observed"]
        rmse = max(errors.sum() / counts.sum(), 1e-300) ** 0.5
        scores: Array = rmse + (errors - rmse**2 * counts) / (2 * rmse * counts.mean())
        return scores

    def baselines(self, split: str, rows: Rows) -> dict[str, Metrics]:
        if not self.tool.extras.get("outcomes"):
            return {}
        constant = rows | {"squared_error": rows["error_of_mean"], "picked": rows["at_random"]}
        return {"mean": self.measure(constant, split)}

    def reporter(self) -> PlannerReporter:
        return PlannerReporter(self.tool, self.data)
