"""Training a Scene to describe images, by teacher forcing."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tensorcode.checks import Json
from tensorcode.lightning.base import Scored
from tensorcode.lightning.contract import Details, Rows
from tensorcode.lightning.evaluation.generated_text import text_metrics, text_scores, worst_texts
from tensorcode.lightning.fitting.adapters import Lora
from tensorcode.lightning.fitting.optimization import Optimization
from tensorcode.lightning.metrics import Metrics, mean, within
from tensorcode.lightning.predictions import scene_inputs
from tensorcode.lightning.scene import CONTROLS, SceneModule, refuse_settings
from tensorcode.lightning.scene.pictures import plain_picture
from tensorcode.networks.batches import Array, Batch, LossTerms, to_device
from tensorcode.tools.scene import Scene
from tensorcode.tools.scene.language import LanguageMode

_PICTURES = 8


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
        self._writes = True

    def default_optimization(self) -> Optimization:
        return Optimization(lr=1e-2, foundation_lr=3e-4 if self.lora.settings else 3e-5)

    def default_epochs(self, steps_per_epoch: int) -> int:
        return int(np.clip(100 // steps_per_epoch, 2, 20))

    def loss_terms(self, batch: Batch) -> LossTerms:
        totals = self.tool.language.target_losses(batch, self.workspace_ablation)
        weights = batch["weight"]
        return LossTerms((totals * weights).sum(), (batch["target_mask"].sum(1) * weights).sum())

    def on_validation_start(self) -> None:
        self._writes = False  # checkpoints are chosen by loss, and generating is slow

    def on_validation_end(self) -> None:
        self._writes = True

    def score_batch(self, batch: Batch, ablation: str | None) -> Scored:
        swapped, of_workspace = self.under(batch, ablation)
        results = {
            "loss": self.tool.language.target_losses(swapped, of_workspace),
            "tokens": batch["target_mask"].sum(1),
        }
        if not self._writes:
            return results
        shown = ablation if ablation in CONTROLS else "own"
        return {**results, "text": self._written(batch, shown, of_workspace)}

    def _written(self, batch: Batch, shown: str | None, ablation: str | None) -> list[str]:
        split = batch["split"]
        prompts = to_device(
            self.data.prompts(split, batch["rows"].cpu().numpy(), shown), self.device
        )
        longest = self.data.encoded[split].facts["longest_target_tokens"]
        limit = min(2 * longest, self.mode.config["max_new_tokens"])
        generated = self.tool.language.generate(prompts, limit, ablation)[0].tolist()
        return [self.mode.processor.decode(self.mode.up_to_end(ids)) for ids in generated]

    def _scores(self, rows: Rows, split: str) -> Array:
        records = self.data.records(split, rows["row"])
        return text_scores(rows["text"], ([record.target] for record in records))

    def measure(self, rows: Rows, split: str) -> Metrics:
        loss = {"loss": within(mean(rows["loss"], rows["tokens"]))}
        return loss | (text_metrics(self._scores(rows, split)) if "text" in rows else {})

    def finish(self) -> None:
        self.lora.merge()

    def reproduces(self, prediction: Json, row: Mapping[str, Any]) -> bool:
        # Evaluation may have stopped sooner, and rounding can tip a near tie in a long answer.
        return bool(prediction["interpretation"].startswith(row["text"][:8].rstrip("\ufffd")))

    def details(self, rows: Rows, split: str) -> Details:
        scores = self._scores(rows, split)
        worst = worst_texts(scores)
        mistakes = [
            {
                "image": record.inputs["source_id"],
                "question": record.inputs["question"],
                "expected": record.target,
                "written": rows["text"][row],
            }
            for row, record in zip(worst, self.data.records(split, worst), strict=True)
        ]
        shown = np.random.default_rng(0).permutation(len(scores))[:_PICTURES]
        pictures = [
            (plain_picture(scene_inputs(self.tool, [record])[0]["pixels"]), rows["text"][row])
            for row, record in zip(shown, self.data.records(split, shown), strict=True)
        ]
        return Details(mistakes, pictures=pictures)

    def facts(self) -> Json:
        facts = super().facts() | {"gate": float(self.tool.language.gate.detach().tanh())}
        return facts | ({"lora": self.lora.settings} if self.lora.settings else {})

    def notes(self) -> list[str]:
        return [
            "Interpretations are generated and unverified. F1 and exact match count words shared "
            "with the given text, in answers cut at twice the length of the longest one.",
            *super().notes(),
        ]
