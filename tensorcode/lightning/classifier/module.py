"""Carrying out a table's recipe: the linear start, and whatever training follows it."""

from collections.abc import Mapping
from dataclasses import astuple, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tensorcode.checks import Json
from tensorcode.lightning.classifier import fitting, writing
from tensorcode.lightning.classifier.fitting import HeldOut, LinearFit
from tensorcode.lightning.classifier.prototypes import Prototypes
from tensorcode.lightning.classifier.recipes import PENDING, Recipe
from tensorcode.lightning.classifier.solver import head_starts
from tensorcode.lightning.contract import Rows, Step
from tensorcode.lightning.evaluation import labels
from tensorcode.lightning.fitting.optimization import Optimization
from tensorcode.lightning.metrics import Metrics
from tensorcode.lightning.ranker.choosing import ChoosingModule
from tensorcode.networks.batches import Array, Batch, LossTerms
from tensorcode.networks.layers import evaluating
from tensorcode.tools.confidence import similarities
from tensorcode.tools.ranker import Ranker

_ROWS_TO_CHOOSE_A_STEP_BY = 500
_BEFORE_ALL_ROWS = 0.4  # the share of such a run that does without its validation rows
_OF_A_BASELINE = ("accuracy", "micro_f1", "macro_f1", "mrr")


class ClassifierModule(ChoosingModule):
    """Without a pending recipe in its tool, it trains as on any other feedback."""

    def __init__(self, tool: Ranker, **options: Any) -> None:
        super().__init__(tool, **options)
        self.recipe: Recipe | None = tool.extras.get(PENDING)
        self.linear_fit: LinearFit | None = None
        self.held_out: HeldOut | None = None
        self.prototypes: Prototypes | None = None
        self._set_aside: list[nn.Parameter] = []
        self._linear_rows: dict[str, Rows] = {}
        self._is_prepared = False
        self.head_starts: Tensor
        self.register_buffer("head_starts", torch.zeros(()), persistent=False)
        if self.recipe == "prototypes":
            sizes = len(self.label_ids), tool.config["dimensions"]
            self.prototypes = Prototypes(*sizes, several=bool(self.several))
            if self.several and options.get("token_dropout") is None:
                self.token_dropout = 0.0  # a label may hang on a single word
        elif self.recipe and options.get("label_smoothing") is None:
            self.label_smoothing = 0.0  # it would undo the calibration of the start

    # Defaults.

    @property
    def takes_steps(self) -> bool:
        return not self.data.is_pooled

    @property
    def starts_fitted(self) -> bool:
        return self.recipe in ("linear", "near")

    def default_optimization(self) -> Optimization:
        if self.recipe == "prototypes":
            return Optimization(lr=1e-3 if self.several else 3e-4, foundation_lr=1e-4)
        if self.recipe and self.linear_fit and not self.linear_fit.is_whole:
            return Optimization(lr=3e-4, foundation_lr=5e-5, embedding_lr=3e-3, warmup=0.03)
        if self.recipe:
            return Optimization(lr=2e-5, foundation_lr=2e-5, embedding_lr=5e-4, warmup=0.03)
        return super().default_optimization()

    def default_epochs(self, steps_per_epoch: int) -> int:
        if self.recipe != "prototypes":
            return super().default_epochs(steps_per_epoch)
        # Longer runs overfit a small table, and a large one needs few passes.
        return max(round(150 * (steps_per_epoch / 5) ** 0.53 / steps_per_epoch), 1)

    def plan_epochs(self, epochs: int) -> int:
        """A small table's validation rows are too few to choose by, and too many to spare."""
        if self.recipe != "prototypes":
            return 1
        if len(self.unknown("val")) >= _ROWS_TO_CHOOSE_A_STEP_BY:
            return max(epochs // 4, 1)
        if self.data.may_pool and epochs > 1:
            self.data.learns_validation_from = max(round(epochs * _BEFORE_ALL_ROWS), 1)
        return epochs

    def gains_from_bf16(self) -> bool:
        return self.tunes_foundation if self.recipe else super().gains_from_bf16()

    def selection_score(self, values: Mapping[str, float]) -> float:
        is_start = self.starts_fitted and self.global_step == 0
        return labels.selection_score(values, self.monitor, len(self.unknown("val")), is_start)

    # The start.

    def prepare_fit(self) -> None:
        data, tool = self.data, self.tool
        if self._is_prepared or not (self.label_ids and all(map(data.is_table, data.splits))):
            return
        is_begun = self._has_prototypes  # from a checkpoint
        self._is_prepared = True
        fit = self.linear_fit = LinearFit(tool, data, self.recipe, self.seed)
        self._linear_rows = {split: self._linear_results(fit, split) for split in data.splits[1:]}
        if self.recipe:
            offsets = head_starts(fit.train.label_weights(), fit.strengths.balance)
            self.head_starts = torch.from_numpy(offsets).to(self.device)
            self._set_aside = [p for p in self._parts_at_rest() if p.requires_grad]
            for parameter in self._set_aside:
                parameter.requires_grad_(False)
        if self.prototypes is not None:
            data.token_deletion, self.token_dropout = self.token_dropout, 0.0
            if not is_begun:
                self.prototypes.start(fit.train + fit.names)
        elif self.recipe:
            fit.write()
            self.held_out = fit.held_out
            if not self._keeps_calibration:
                self.fit_probabilities()
            del tool.extras[PENDING]
        fit.release()

    def _parts_at_rest(self) -> list[nn.Parameter]:
        """A scorer that stays a dot product costs one unit's work for each row and label."""
        network = self.tool.rank
        if self.prototypes is None or network.foundation is None:
            return list(network.score.parameters())
        model = network.foundation.model
        tuned = set(model.parameters()) - set(model.get_input_embeddings().parameters())
        return [parameter for parameter in network.parameters() if parameter not in tuned]

    def _frozen_names(self) -> set[str]:
        resting = set(self._set_aside)
        return super()._frozen_names() - {n for n, p in self.named_parameters() if p in resting}

    @property
    def _keeps_calibration(self) -> bool:
        """New feedback alone is mostly mistakes, which say little about how often it is right."""
        return self.recipe == "near" and self.data.is_pooled

    def _linear_results(self, fit: LinearFit, split: str) -> Rows:
        scores = torch.from_numpy(fit.scores(split))
        batch = self.data.targets(split, np.arange(len(scores)))
        batch["candidate_mask"] = torch.ones(1, scores.shape[1], dtype=torch.bool)
        found = self.results(scores, torch.zeros(len(scores)), batch)
        if several := self.several:
            judged = torch.from_numpy(fit.scores("val"))
            wanted = labels.wanted_labels(judged, self.data.targets("val", np.arange(len(judged))))
            chosen = self.thresholded(several, judged, wanted)
            found["selected"] = chosen.selected(scores, self.label_ids)
        return {name: column.numpy() for name, column in found.items()}

    # Validation rows that are learnt in the end.

    def on_train_batch_start(self, batch: Step, batch_idx: int) -> None:
        trainer, first = self.trainer, self.data.learns_validation_from
        steps = -(-trainer.num_training_batches // trainer.accumulate_grad_batches)
        if first and self.held_out is None and self.global_step >= first * steps:
            with self._whole_tool(), evaluating(self):
                self.held_out = self._last_look_at_validation()
        super().on_train_batch_start(batch, batch_idx)

    def _last_look_at_validation(self) -> HeldOut:
        assert self.prototypes is not None
        summary = torch.from_numpy(fitting.summaries(self.tool, self.data, "val")).to(self.device)
        scores = self.prototypes(summary)
        found = similarities(summary, self._centres(), scores)
        return HeldOut(scores.cpu().numpy(), found.cpu().numpy())

    def on_save_checkpoint(self, checkpoint: Json) -> None:
        super().on_save_checkpoint(checkpoint)
        if self.held_out and self.prototypes is not None:
            checkpoint["tensorcode"]["held_out"] = list(
                map(torch.from_numpy, astuple(self.held_out))
            )

    def on_load_checkpoint(self, checkpoint: Json) -> None:
        super().on_load_checkpoint(checkpoint)
        if self._is_prepared and (stored := checkpoint["tensorcode"].get("held_out")):
            self.held_out = HeldOut(*(part.cpu().numpy() for part in stored))

    # Scoring.

    def network_scores(self, batch: Batch, ablation: str | None) -> Tensor:
        network = self.tool.rank
        if self.held_out and "validation_rows" in batch and ablation != "zero":
            # Bypassing a workspace that is a mean changes nothing.
            return self._looked_up(self.held_out.scores, batch)
        is_begun = self.prototypes is not None and self._has_prototypes
        if not (is_begun or (network.training and self._set_aside)):
            return super().network_scores(batch, ablation)
        summary, names = network.vectors(batch, ablation)
        if self.prototypes is None:
            return network.score.dot_products(network.query(summary), network.candidate(names))
        scores: Tensor = self.prototypes(summary)
        return scores

    @property
    def _has_prototypes(self) -> bool:
        return self._is_prepared or bool(self.prototypes and self.prototypes.vectors.any())

    def _looked_up(self, values: Array, batch: Batch) -> Tensor:
        return torch.from_numpy(values[batch["validation_rows"].cpu().numpy()]).to(self.device)

    def similarities(self, scores: Tensor, batch: Batch) -> Tensor:
        if self.held_out and "validation_rows" in batch:
            return self._looked_up(self.held_out.similarities, batch)
        return super().similarities(scores, batch)

    def loss_on_labels(self, scores: Tensor, batch: Batch) -> LossTerms:
        return super().loss_on_labels(scores + self.head_starts, batch)

    def loss_terms(self, batch: Batch) -> LossTerms:
        """For a tuned encoder the labels' names are rows too, and weigh as much as the batch."""
        if self.prototypes is None or self.prototypes.several:
            return super().loss_terms(batch)
        summary, means = self.tool.rank.vectors(batch, self.workspace_ablation)
        names = means.tanh()  # what the workspace makes of a mean
        total, weight = self.loss_on_labels(self.prototypes(summary), batch)
        own = torch.arange(len(names), device=names.device)
        named = nn.functional.cross_entropy(self.prototypes(names), own)
        return LossTerms(total + named * weight, weight)

    def rescale(self, scale: float, shift: float) -> None:
        super().rescale(scale, shift)
        if self.held_out:
            self.held_out.scores = self.held_out.scores * np.float32(scale) + np.float32(shift)

    def exported_rows(self, rows: Array) -> Rows | None:
        return self.scored_rows("val", rows) if self.held_out else None

    def baselines(self, split: str, rows: Rows) -> dict[str, Metrics]:
        found = super().baselines(split, rows)
        if split in self._linear_rows:
            linear = self.label_metrics(rows if self.is_linear else self._linear_rows[split], split)
            found["linear"] = {name: linear[name] for name in _OF_A_BASELINE if name in linear}
        return found

    @property
    def is_linear(self) -> bool:
        """Whether the tool is the linear start itself, written whole."""
        is_whole = self.linear_fit is not None and self.linear_fit.is_whole
        return self.starts_fitted and is_whole and self.kept_step == 0

    # The end.

    def teardown(self, stage: str) -> None:
        super().teardown(stage)
        if stage == "fit" and self.prototypes is not None:
            writing.write_head(self.tool, self.prototypes.linear())

    def finish(self) -> None:
        tool = self.tool
        if self.prototypes is not None:
            writing.write_head(tool, self.prototypes.linear())
            self.prototypes = None
            del tool.extras[PENDING]
        for parameter in self._set_aside:
            parameter.requires_grad_(True)
        self._set_aside = []
        if self.linear_fit and tool.rank.reads_texts_alone and self.kept_step != 0:
            tool.label_centres = self._centres()
        if not (self.starts_fitted and self.kept_step == 0):
            self.fit_probabilities()
        if not self._keeps_calibration:
            self.fit_confidence()
        counts = self.data.label_counts
        if counts.total() and not (self.recipe == "near" and "majority_label" in tool.extras):
            tool.extras["majority_label"] = counts.most_common(1)[0][0]

    def _centres(self) -> Tensor:
        assert self.linear_fit
        some = fitting.rows_for_centres(self.linear_fit.train)
        vectors = fitting.summaries(self.tool, self.data, "train", some)
        rows = replace(self.linear_fit.train.take(some), features=vectors)
        names = writing.label_encodings(self.tool)[0].float().cpu().numpy()
        return torch.from_numpy(fitting.label_centres(rows, names)).to(self.device)

    def warnings(self) -> list[str]:
        is_bent = self.starts_fitted and self.linear_fit and not self.linear_fit.is_whole
        bent = (
            "The encoder reads some labels so alike that the model chooses otherwise than its "
            "cross-validated fit, so trust the test figures only. Give the labels distinct names."
        )
        return super().warnings() + [bent] * bool(is_bent and self.data.is_pooled)

    def linear_facts(self) -> Json:
        if self.linear_fit is None:
            return {}
        return {"linear": self.linear_fit.facts() | {"is_the_model": self.is_linear}}
