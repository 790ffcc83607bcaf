"""What the modules of Investigator, Decision and Planner share: their defaults, and scoring."""

from collections.abc import Mapping
from typing import Any, TypeVar

from torch import Tensor

from tensorcode import checks
from tensorcode.lightning.base import ToolModule
from tensorcode.lightning.fitting.optimization import Optimization
from tensorcode.lightning.ranker.data import RankingData
from tensorcode.lightning.ranker.distillation import Distillation
from tensorcode.lightning.ranker.prediction import RankerPredictor
from tensorcode.networks.batches import Batch
from tensorcode.networks.rankers.standard import Ranking, summary_of
from tensorcode.tools.ranker import Ranker

# From here on the scorer's products outweigh the casts that bf16 adds.
_MANY_LABELS = 16


Data = TypeVar("Data", bound=RankingData)


class RankerModule(ToolModule[Ranker, Data]):
    predictor = RankerPredictor()

    def __init__(
        self,
        tool: Ranker,
        *,
        token_dropout: float | None = None,
        distillation: Mapping[str, float] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(tool, **options)
        self.ablations = tool.rank.ablations
        self.distillation = Distillation(**(distillation or {}))
        if token_dropout is None:
            token_dropout = 0.1
        self.token_dropout = checks.number(token_dropout, "loss.token_dropout", 0, 0.9)

    @property
    def tunes_foundation(self) -> bool:
        return bool(self.tool.rank.foundation and not self.tool.rank.foundation.frozen)

    def default_optimization(self) -> Optimization:
        if self.tunes_foundation:
            return Optimization(lr=1e-4, foundation_lr=5e-5, link_lr=self.tool.rank.link_lr)
        if self.tool.rank.foundation:
            return Optimization(lr=3e-4, link_lr=self.tool.rank.link_lr)
        if self.tool.labels:  # the embeddings do the work, and a quick head only overfits
            return Optimization(lr=3e-4, embedding_lr=1e-2)
        return Optimization(lr=1e-3, embedding_lr=1e-2)

    def default_epochs(self, steps_per_epoch: int) -> int:
        """Ten, unless a small file would get too few steps or a large one too many."""
        fewest_steps, epochs = (200, 4) if self.tunes_foundation else (400, 10)
        return max(
            min(epochs, 30_000 // steps_per_epoch + 1), min(fewest_steps // steps_per_epoch, 100)
        )

    def gains_from_bf16(self) -> bool:
        return self.tool.rank.foundation is not None or len(self.tool.labels) >= _MANY_LABELS

    def scores(self, batch: Batch, ablation: str | None) -> Tensor:
        network = self.tool.rank
        if not network.training and network.foundation and "states" not in batch:
            batch["states"] = network.states(batch)  # shared by the ablations of this batch
        if network.training and self.token_dropout:
            mask = batch["context_mask"]
            kept = mask & (
                mask.new_empty(mask.shape, dtype=batch["weight"].dtype).uniform_()
                >= self.token_dropout
            )
            batch = batch | {"context_mask": kept | (mask & ~kept.any(1, keepdim=True))}
        return self.network_scores(batch, ablation)

    def network_scores(self, batch: Batch, ablation: str | None) -> Tensor:
        """Outside training, it leaves the contexts' `summary` in the batch."""
        ranking: Ranking = self.tool.rank(batch, ablation)
        if not self.tool.rank.training:
            batch["summary"] = summary_of(ranking)
        return ranking.scores
