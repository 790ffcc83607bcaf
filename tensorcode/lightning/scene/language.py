"""Training a Scene to describe images, by teacher forcing."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tensorcode.lightning.base import Scored
from tensorcode.lightning.contract import Rows
from tensorcode.lightning.evaluation.generated_text import text_metrics
from tensorcode.lightning.fitting.adapters import Lora
from tensorcode.lightning.fitting.optimization import Optimization
from tensorcode.lightning.metrics import Metrics, mean, within
from tensorcode.lightning.scene import CONTROLS, SceneModule, refuse_settings
from tensorcode.lightning.scene.data import description_scores
from tensorcode.lightning.scene.report import LanguageReporter
from tensorcode.networks.batches import Batch, LossTerms, to_device
from tensorcode.tools.scene import Scene
from tensorcode.tools.scene.language import LanguageMode


class SceneLanguageModule(SceneModule):
    """The vision tower stays frozen, so its features are computed once a run."""

    export_check_rows = 4
    capturable = False  # the number of tiles varies from batch to batch

    def __init__(
        self,
        tool: Scene,
        *,
        lora: Mapping[str, Any] | None = None,
        label_smoothing: object = None,
        noise: object = None,
        shift: object = None,
        **options: Any,
    ) -> None:
        refuse_settings("language", label_smoothing=label_smoothing, noise=noise, shift=shift)
        super().__init__(tool, **options)
        assert isinstance(tool.mode, LanguageMode)
        self.mode = tool.mode
        core = tool.language.model.model
        core.vision_model.requires_grad_(False)
        core.connector.requires_grad_(False)
        self.lora = Lora(core.text_model, lora)
        if self.lora.settings:
            tool.language.model.lm_head.requires_grad_(False)

    def default_optimization(self) -> Optimization:
        return Optimization(lr=1e-2, foundation_lr=3e-4 if self.lora.settings else 3e-5)

    def default_epochs(self, steps_per_epoch: int) -> int:
        return int(np.clip(100 // steps_per_epoch, 2, 20))

    def loss_terms(self, batch: Batch) -> LossTerms:
        totals = self.tool.language.target_losses(batch, self.workspace_ablation)
        weights = batch["weight"]
        return LossTerms((totals * weights).sum(), (batch["target_mask"].sum(1) * weights).sum())

    def score_batch(self, batch: Batch, ablation: str | None) -> Scored:
        swapped, of_workspace = self.under(batch, ablation)
        results = {
            "loss": self.tool.language.target_losses(swapped, of_workspace),
            "tokens": batch["target_mask"].sum(1),
        }
        if self._trainer and self.trainer.state.stage in ("validate", "sanity_check"):
            # Checkpoints are chosen by loss, and generating is slow.
            return results
        shown = ablation if ablation in CONTROLS else "own"
        return {**results, "text": self._written(batch, shown, of_workspace)}

    def _written(self, batch: Batch, shown: str, ablation: str | None) -> list[str]:
        split = batch["split"]
        prompts = to_device(
            self.data.prompts(split, batch["rows"].cpu().numpy(), shown), self.device
        )
        longest = self.data.facts_by_split[split]["longest_target_tokens"]
        limit = min(2 * longest, self.mode.config["max_new_tokens"])
        generated = self.tool.language.generate(prompts, limit, ablation)[0].tolist()
        return [self.mode.processor.decode(self.mode.up_to_end(ids)) for ids in generated]

    def measure(self, rows: Rows, split: str) -> Metrics:
        loss = {"loss": within(mean(rows["loss"], rows["tokens"]))}
        return loss | (
            text_metrics(description_scores(self.data, rows, split)) if "text" in rows else {}
        )

    def finish(self) -> None:
        self.lora.merge()

    def reporter(self) -> LanguageReporter:
        return LanguageReporter(self.tool, self.data, self.lora.settings)
