"""Training a Scene to rank descriptions, on learned patches or on CLIP."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tensorcode import checks
from tensorcode.lightning.base import Scored
from tensorcode.lightning.contract import Rows
from tensorcode.lightning.evaluation.baselines import ranking_baselines
from tensorcode.lightning.evaluation.choices import choice_metrics, choice_results
from tensorcode.lightning.fitting.optimization import Optimization
from tensorcode.lightning.metrics import Metrics
from tensorcode.lightning.scene import SceneModule, refuse_settings
from tensorcode.lightning.scene.augmentation import shifted
from tensorcode.lightning.scene.data import cases
from tensorcode.lightning.scene.report import RankingReporter
from tensorcode.networks.batches import Array, Batch, LossTerms
from tensorcode.networks.losses import cross_entropy, weighted
from tensorcode.networks.scene.ranker import PatchRanker, unit_pixels
from tensorcode.tools.scene import Scene


class SceneRankingModule(SceneModule):
    monitor = "accuracy"

    def __init__(
        self,
        tool: Scene,
        *,
        label_smoothing: float | None = None,
        noise: float | None = None,
        shift: int | None = None,
        lora: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(tool, **options)
        self.learns_patches = isinstance(tool.rank, PatchRanker)
        refuse_settings("ranking", lora=(lora or {}).get("rank"))
        if not self.learns_patches:
            refuse_settings("CLIP", noise=noise, shift=shift)
        smoothing = 0.1 if label_smoothing is None else label_smoothing
        self.label_smoothing = checks.number(smoothing, "loss.label_smoothing", 0, 0.99)
        self.noise = checks.number(0.5 if noise is None else noise, "augment.noise", 0, 10)
        self.shift = None if shift is None else checks.integer(shift, "augment.shift", 0, 1024)

    def default_optimization(self) -> Optimization:
        if self.learns_patches:
            return Optimization(lr=3e-3, embedding_lr=1e-2, weight_decay=0.05)
        return Optimization(lr=2e-4)

    def default_epochs(self, steps_per_epoch: int) -> int:
        steps, most = (2_500, 200) if self.learns_patches else (500, 50)
        return int(np.clip(steps // steps_per_epoch, 8, most))

    def gains_from_bf16(self) -> bool:
        return False

    def loss_terms(self, batch: Batch) -> LossTerms:
        if self.learns_patches and self.training:
            batch = batch | {"images": self._augmented(batch["images"])}
        losses = cross_entropy(
            self.tool.rank(batch, self.workspace_ablation).scores,
            batch["target_index"],
            mask=batch["candidate_mask"],
            smoothing=self.label_smoothing,
        )
        return weighted(losses, batch["weight"])

    def _augmented(self, images: Tensor) -> Tensor:
        """Never mirrored or recoloured, since a description may speak of sides and colours."""
        is_fine = images[0, 0].numel() > 8 * self.tool.rank.patch_size**2
        if reach := int(is_fine) if self.shift is None else self.shift:
            images = shifted(images, reach)
        pixels = unit_pixels(images, torch.float32)
        if not self.noise:
            return pixels
        # On a CPU `std` takes ten times as long as this.
        centred = pixels - pixels.mean((1, 2, 3), keepdim=True)
        spread = centred.square_().mean((1, 2, 3), keepdim=True).sqrt()
        return pixels.addcmul_(torch.randn_like(pixels), spread, value=self.noise)

    def score_batch(self, batch: Batch, ablation: str | None) -> Scored:
        batch, ablation = self.under(batch, ablation)
        return choice_results(self.tool.rank(batch, ablation).scores, batch)

    def measure(self, rows: Rows, split: str) -> Metrics:
        return choice_metrics(rows)

    def row_scores(self, rows: Rows, split: str) -> Array:
        return np.equal(rows["place"], 1)

    def baselines(self, split: str, rows: Rows) -> dict[str, Metrics]:
        labels, majority = (
            self.tool.extras.get("labels", []),
            self.tool.extras.get("majority_label"),
        )
        counts = Counter(label["text"] for label in labels if label["id"] == majority)
        if not counts and "train" in self.data.splits:
            right = (
                case.candidates[target.indices[0]]
                for case, target in cases(self.tool, self.data, "train")
            )
            counts.update(candidate["text"] for candidate in right)
        return ranking_baselines(cases(self.tool, self.data, split), counts)

    def reporter(self) -> RankingReporter:
        return RankingReporter(self.tool, self.data, self.workspace_ablation)
