"""Trains a cross ranker on a retriever's files, and judges it on that retriever's top results."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from tensorcode.errors import InputError
from tensorcode.lightning.base import Scored
from tensorcode.lightning.contract import Rows, Start
from tensorcode.lightning.evaluation.choices import choice_results
from tensorcode.lightning.fitting.optimization import Optimization
from tensorcode.lightning.metrics import Metrics, mean, proportion, within
from tensorcode.lightning.ranker import RankerModule
from tensorcode.lightning.ranker.data import RankingData
from tensorcode.lightning.ranker.start import starting_ranker
from tensorcode.lightning.reranker.report import RerankerReporter
from tensorcode.networks.batches import Array, Batch, LossTerms, Ragged
from tensorcode.networks.losses import cross_entropy, weighted
from tensorcode.networks.retrieval import search
from tensorcode.tools.investigator import Investigator
from tensorcode.tools.ranker import Ranker

DEFAULT_FOUNDATION = "cross-encoder/ms-marco-MiniLM-L6-v2"
_SHARES = ("ndcg_at_10", "recall_at_10", "mrr", "accuracy")


class RerankerModule(RankerModule[RankingData]):
    tool_class = Investigator
    monitor = "ndcg_at_10"

    def __init__(self, tool: Ranker, **options: Any) -> None:
        options.setdefault("token_dropout", 0)
        super().__init__(tool, **options)

    @classmethod
    def completed(cls, start: Start) -> Start:
        return start.with_default(DEFAULT_FOUNDATION, "foundation_config")

    @classmethod
    def build_tool(cls, start: Start, data: RankingData) -> Ranker:
        settings = dict(start.model)
        retriever = settings.pop("retriever", None)
        own = replace(cls.completed(start), model=settings)
        tool = starting_ranker(Investigator, own, data, [], warm_scale=1.0)
        assert isinstance(tool, Investigator)
        if retriever and tool.episodic_encoder:
            raise InputError("init_from brings its own retriever: leave model.retriever unset")
        if retriever:
            tool.add_retrieval_encoder(retriever).requires_grad_(False)
        return tool

    def default_optimization(self) -> Optimization:
        # Quick links learn what tells a training list's positives from its drawn negatives.
        return Optimization(lr=1e-4, foundation_lr=2e-5, link_lr=1e-3)

    def default_epochs(self, steps_per_epoch: int) -> int:
        return int(np.clip(round(100 / steps_per_epoch), 1, 10))

    def loss_terms(self, batch: Batch) -> LossTerms:
        scores, shares = self.scores(batch, self.workspace_ablation), batch["target_value"].float()
        losses = cross_entropy(scores, batch["target_index"], shares, batch["candidate_mask"])
        return weighted(losses, batch["weight"])

    def score_batch(self, batch: Batch, ablation: str | None) -> Scored:
        scores = self.scores(batch, ablation)
        return choice_results(scores, batch) | {"scores": list(scores.float().cpu().numpy())}

    def measure(self, rows: Rows, split: str) -> Metrics:
        found = rows["right_count"] > 0
        loss = {"loss": within(mean(rows["loss"][found]))} if found.any() else {}
        return self._shares(split, rows["row"], rows["scores"]) | loss

    def row_scores(self, rows: Rows, split: str) -> Array:
        return self._results(split, rows["row"], rows["scores"])[self.monitor]

    def baselines(self, split: str, rows: Rows) -> dict[str, Metrics]:
        as_found = [-np.arange(len(scores)) for scores in rows["scores"]]
        return {"retriever": self._shares(split, rows["row"], as_found)}

    def _shares(self, split: str, rows: Array, scores: Any) -> Metrics:
        results = self._results(split, rows, scores)
        return {name: proportion(results[name]) for name in _SHARES}

    def _results(self, split: str, rows: Array, scores: Any) -> Rows:
        """For each distinct query, as the retrieval job would measure it."""
        lists: dict[str, tuple[list[float], ...]] = {}
        for record, own in zip(self.data.records(split, rows), scores, strict=True):
            gains, missed = np.array(record.target["gains"]), record.target["missed"]
            listed = own[: len(gains)]
            right = [*listed[gains > 0], *[-np.inf] * len(missed)]
            others = [*listed[gains == 0], *[-np.inf] * search.CUTOFF]
            lists[record.inputs["question"]] = right, others, [*gains[gains > 0], *missed]
        columns = zip(zip(*lists.values(), strict=True), (-np.inf, -np.inf, 0), strict=True)
        tensors = [Ragged.of(column, np.float32).padded(fill=fill)[0] for column, fill in columns]
        results = search.search_results(*tensors)
        results["mrr"] *= tensors[0].amax(1) > -torch.inf
        return {name: results[name].numpy() for name in _SHARES}

    def reporter(self) -> RerankerReporter:
        return RerankerReporter(self.tool, self.data)
