"""Training a Scene on a vision backbone: a linear classifier, and any tuning that beats it."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.lightning.base import Scored
from tensorcode.lightning.classifier.bases import EncodingBasis
from tensorcode.lightning.classifier.examples import Examples, sparse_rows, unit
from tensorcode.lightning.classifier.fitting import FOLDS, HeldOut, label_centres
from tensorcode.lightning.classifier.selection import Fitter, Search, fold_search
from tensorcode.lightning.contract import Rows
from tensorcode.lightning.evaluation import abstention, choices, labels
from tensorcode.lightning.evaluation.baselines import ranking_baselines
from tensorcode.lightning.fitting.optimization import Optimization
from tensorcode.lightning.metrics import Metrics
from tensorcode.lightning.scene import CONTROLS, SceneModule, refuse_settings
from tensorcode.lightning.scene.augmentation import shifted
from tensorcode.lightning.scene.data import cases
from tensorcode.lightning.scene.report import PhotographReporter
from tensorcode.lightning.scene.start import UNFITTED
from tensorcode.networks.batches import EXACT, Array, Batch, LossTerms, Ragged, to_device
from tensorcode.networks.layers import evaluating
from tensorcode.networks.losses import cross_entropy, weighted
from tensorcode.tools.confidence import Confidence, signals_of, similarities
from tensorcode.tools.scene import Scene
from tensorcode.tools.scene.backbone import BackboneMode


class PhotographModule(SceneModule):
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
        assert isinstance(tool.mode, BackboneMode) and tool.preprocessing.size
        self.is_frozen = tool.classifier.backbone.frozen
        unused = {"lora": (lora or {}).get("rank"), "workspace_ablation": self.workspace_ablation}
        refuse_settings("backbone", noise=noise, **unused)
        refuse_settings("frozen backbone", shift=self.is_frozen and shift)
        self.label_smoothing = checks.number(label_smoothing or 0, "loss.label_smoothing", 0, 0.99)
        reach = min(tool.preprocessing.size) // 14 if shift is None else shift
        self.shift = checks.integer(reach, "augment.shift", 0, 1024)
        self.held_out: HeldOut | None = None
        self.linear_facts: Json = {}
        self._linear_rows: dict[str, Rows] = {}

    def begin(self) -> None:
        super().begin()
        self.ablations = [name for name in self.ablations if name in CONTROLS]

    # Defaults.

    @property
    def takes_steps(self) -> bool:
        return not self.data.is_pooled

    @property
    def starts_fitted(self) -> bool:
        return bool(self.linear_facts) or UNFITTED in self.tool.extras

    def default_optimization(self) -> Optimization:
        is_convolutional = not hasattr(self.tool.classifier.backbone.model.config, "patch_size")
        return Optimization(lr=1e-4, foundation_lr=3e-5 if is_convolutional else 5e-6)

    def default_epochs(self, steps_per_epoch: int) -> int:
        return int(np.clip(round(100 / steps_per_epoch), 2, 10))

    def gains_from_bf16(self) -> bool:
        return not self.is_frozen

    def selection_score(self, values: Mapping[str, float]) -> float:
        is_start = self.starts_fitted and self.global_step == 0
        return labels.selection_score(values, self.monitor, len(self._unknown("val")), is_start)

    # The start.

    def prepare_fit(self) -> None:
        if not self.tool.extras.pop(UNFITTED, False):
            return
        network, data = self.tool.classifier, self.data
        train = self._examples("train")
        held = {s: self._examples(s) for s in data.splits[1:] if s != "val" or not data.is_pooled}
        fitter = Fitter(partial(EncodingBasis, several=False), train.take(slice(0)), False)
        folds = data.training_folds(FOLDS) if data.is_pooled else None
        search = (
            Search(fitter, lambda _: (train, held["val"]), 1)
            if folds is None
            else fold_search(fitter, train, folds)
        )
        strengths = search.best(train.label_weights())
        linear = fitter.prepared(train)(strengths)
        with torch.no_grad():
            network.head.weight.copy_(torch.from_numpy(linear.weight.T))
            network.head.bias.copy_(torch.from_numpy(linear.bias))
        network.centres.copy_(torch.from_numpy(_centres(train)))
        scores = {split: linear.scores(examples.features) for split, examples in held.items()}
        if folds is not None:
            self.held_out = HeldOut(np.empty(train.targets.shape, "f"), np.empty(len(train), "f"))
            for fold in range(search.count):
                inside, own = folds == fold, self.held_out
                own.scores[inside] = search.take(fold, strengths).scores(train.features[inside])
                centres = unit(_centres(train.take(np.flatnonzero(~inside))))
                nearest = centres[own.scores[inside].argmax(1)]
                own.similarities[inside] = (unit(train.features[inside]) * nearest).sum(1)
            scores["val"] = self.held_out.scores
        self._linear_rows = {split: self._rows_of(own, split) for split, own in scores.items()}
        self._calibrate([(torch.from_numpy(scores["val"]), self._targets("val"))])
        self.linear_facts = {"reads": "features", "rows": len(train), **asdict(strengths)}

    def _examples(self, split: str) -> Examples:
        table, network = self.data.table(split), self.tool.classifier
        targets = table.array("target")
        found = np.empty((len(targets), network.head.in_features), "f")
        with evaluating(self.tool):
            for rows, batch in self._batches(split):
                found[rows] = network.features(batch["images"]).cpu()
        known = Ragged(targets[targets >= 0], np.append(0, np.cumsum(targets >= 0)))
        marks = sparse_rows(known, np.ones(len(known.values)), len(network.centres))
        return Examples(found, marks, np.array(table.array("weight")))

    def _batches(self, split: str) -> Iterator[tuple[Array, Batch]]:
        steps = self.data.evaluation_steps(split)
        return ((step.rows, to_device(step.batches[0], self.device)) for step in steps)

    def _targets(self, split: str) -> Batch:
        batch: Batch = self.data.mode.targets(self.data.table(split).array("target"))
        return batch

    def _rows_of(self, scores: Array, split: str) -> Rows:
        found = choices.choice_results(torch.from_numpy(scores), self._targets(split))
        return {name: column.numpy() for name, column in found.items()}

    @torch.no_grad()
    def _calibrate(self, scored: list[tuple[Tensor, Batch]]) -> None:
        temperature = choices.fitted_temperature(scored) or 1.0
        for tensor in self.tool.classifier.head.parameters():
            tensor.div_(temperature)
        if self.held_out:
            self.held_out.scores = self.held_out.scores / np.float32(temperature)

    # Training and scoring.

    def loss_terms(self, batch: Batch) -> LossTerms:
        network, seen = self.tool.classifier, batch["images"]
        if self.training and self.shift and not self.is_frozen:
            seen = shifted(seen, self.shift)
        scores = network.scores(network.features(seen))
        losses = cross_entropy(scores, batch["target_index"], smoothing=self.label_smoothing)
        return weighted(losses, batch["weight"] * batch["target_mask"][:, 0])

    def _scores(self, batch: Batch) -> tuple[Tensor, Tensor]:
        network = self.tool.classifier
        features = network.features(batch["images"])
        scores = network.scores(features)
        return scores, similarities(features, network.centres, scores)

    def score_batch(self, batch: Batch, ablation: str | None) -> Scored:
        if not (self.held_out and batch["split"] == "val"):
            return _results(*self._scores(self.under(batch, ablation)[0]), batch)
        # Each image keeps the scores of the model that was fitted without it.
        rows = batch["rows"].cpu().numpy()
        if ablation == "blank_image":
            return _results(*self._scores(self.under(batch, ablation)[0]), batch)
        rows = self.data.rows_shown("val", rows, ablation) if ablation else rows
        own = self.held_out.scores[rows], self.held_out.similarities[rows]
        scores, nearness = (torch.from_numpy(part).to(self.device) for part in own)
        return _results(scores, nearness, batch)

    def exported_rows(self, rows: Array) -> Rows | None:
        if not self.held_out:
            return None
        batch = to_device(self.data.collate("val", rows, EXACT), self.device)
        with evaluating(self.tool):
            return {k: v.cpu().numpy() for k, v in _results(*self._scores(batch), batch).items()}

    def _unknown(self, split: str) -> Array:
        """Which rows belong to no class."""
        return np.asarray(self.data.table(split).array("unknown") > 0)

    def _with_labels(self, rows: Rows, split: str) -> Rows:
        if (unknown := self._unknown(split)).all():
            raise InputError(f"every {split} row has the unknown label; add rows of the classes")
        return {name: column[~unknown] for name, column in rows.items()}

    def _label_metrics(self, rows: Rows, split: str) -> Metrics:
        return labels.one_label_metrics(self._with_labels(rows, split))

    def measure(self, rows: Rows, split: str) -> Metrics:
        judge, right = Confidence.read(self.tool.extras), _right(rows)
        abstaining = abstention.abstention_metrics(
            judge, rows["signals"], right, self._unknown(split)
        )
        return self._label_metrics(rows, split) | abstaining

    def row_scores(self, rows: Rows, split: str) -> Array:
        return np.where(self._unknown(split), np.nan, _right(rows))

    def split_facts(self, rows: Rows, split: str) -> Json:
        judge, names = Confidence.read(self.tool.extras), self.tool.extras["labels"]
        curve = abstention.abstention_facts(judge, rows["signals"], _right(rows))
        by_label = labels.label_facts(self._with_labels(rows, split), [one["id"] for one in names])
        return {"abstention": {"precision": self.precision_wanted or None} | curve} | by_label

    def baselines(self, split: str, rows: Rows) -> dict[str, Metrics]:
        extras = self.tool.extras
        majority = Counter(
            o["text"] for o in extras["labels"] if o["id"] == extras.get("majority_label")
        )
        pairs = zip(cases(self.tool, self.data, split), self._unknown(split), strict=True)
        found = ranking_baselines((pair for pair, unknown in pairs if not unknown), majority)
        if split in self._linear_rows:
            linear = self._label_metrics(self._linear_rows[split], split)
            found["linear"] = {name: linear[name] for name in ("accuracy", "macro_f1", "mrr")}
        return found

    # The end.

    def finish(self) -> None:
        extras = self.tool.extras
        if self.kept_step != 0:
            self.tool.classifier.centres.copy_(torch.from_numpy(_centres(self._examples("train"))))
            with evaluating(self.tool):
                scored = [
                    (self._scores(b)[0], b | {"images": None}) for _, b in self._batches("val")
                ]
            self._calibrate(scored)
            extras |= {} if self.is_frozen else {"was_tuned": True}
        for name in ("confidence", "abstain_precision"):
            extras.pop(name, None)
        rows = self.evaluate("val")[0].rows
        signals, right = rows["signals"], _right(rows)
        judge = abstention.fitted_confidence(signals, right, self._unknown("val"))
        extras |= abstention.confidence_extras(judge, signals, right, self.precision_wanted)

    def reporter(self) -> PhotographReporter:
        is_linear = {"is_the_model": self.kept_step == 0}
        linear = {"linear": self.linear_facts | is_linear} if self.linear_facts else {}
        return PhotographReporter(self.tool, self.data, None, linear)


def _centres(examples: Examples) -> Array:
    """A label has no name to stand in for its only image, and so gets no centre."""
    names = np.zeros((examples.targets.shape[1], examples.features.shape[1]), "f")
    return label_centres(examples, names)


def _results(scores: Tensor, nearness: Tensor, batch: Batch) -> dict[str, Tensor]:
    return choices.choice_results(scores, batch) | {"signals": signals_of(scores, nearness)}


def _right(rows: Rows) -> Array:
    return np.asarray(rows["place"] == 1)
