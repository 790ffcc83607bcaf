"""A ranker that learns which candidates were right: its loss, its metrics and its calibration."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from itertools import compress, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.lightning.base import Scored
from tensorcode.lightning.contract import Rows
from tensorcode.lightning.evaluation import abstention, choices, labels
from tensorcode.lightning.evaluation.baselines import ranking_baselines, right_candidates
from tensorcode.lightning.metrics import Metrics, within
from tensorcode.lightning.metrics import mean as mean_of
from tensorcode.lightning.ranker import RankerModule
from tensorcode.lightning.ranker.data import FeedbackData
from tensorcode.networks.batches import EXACT, Array, Batch, LossTerms, to_device
from tensorcode.networks.layers import evaluating
from tensorcode.networks.losses import cross_entropy, weighted
from tensorcode.tools.confidence import Confidence, SeveralLabels, signals_of, similarities
from tensorcode.tools.ranker import Ranker

_ROWS_FOR_MAJORITY = 50_000
_MOST_UNKNOWN_ROWS = 5_000


class ChoosingModule(RankerModule[FeedbackData]):
    monitor = "accuracy"

    def __init__(
        self,
        tool: Ranker,
        *,
        label_smoothing: float | None = None,
        focal_gamma: float = 0.0,
        calibrate: bool = True,
        abstain: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(tool, **options)
        if label_smoothing is None:
            label_smoothing = 0.05 if tool.rank.foundation else 0.1
        self.label_smoothing = checks.number(label_smoothing, "loss.label_smoothing", 0, 0.99)
        self.focal_gamma = checks.number(focal_gamma, "loss.focal_gamma", 0)
        self.calibrate = checks.boolean(calibrate, "calibrate")
        self.temperature: float | None = None
        asked = checks.fields(abstain or {}, "abstain", optional=["precision"]).get("precision")
        asked = tool.extras.get("abstain_precision") if asked is None else asked
        self.precision_wanted = checks.number(asked or 0, "abstain.precision", 0, 0.9999)
        self.label_ids = [label["id"] for label in tool.labels]
        if self.several:
            self.monitor = "micro_f1"

    @property
    def several(self) -> SeveralLabels | None:
        return SeveralLabels.read(self.tool.extras)

    def begin(self) -> None:
        if self.several and not all(map(self.data.is_table, self.data.splits)):
            raise InputError("with several labels a row, no record may bring its own hypotheses")

    # Training.

    def loss_terms(self, batch: Batch) -> LossTerms:
        scores = self.scores(batch, self.workspace_ablation)
        return self.distillation.of_choices(self.loss_on_labels(scores, batch), scores, batch)

    def loss_on_labels(self, scores: Tensor, batch: Batch) -> LossTerms:
        if "several_labels" in self.tool.extras:
            return weighted(labels.yes_or_no_losses(scores, batch), batch["weight"])
        losses = cross_entropy(
            scores,
            batch["target_index"],
            batch["target_value"].float(),
            batch["candidate_mask"],
            smoothing=self.label_smoothing,
            focal_gamma=self.focal_gamma,
        )
        return weighted(losses, batch["weight"] * batch["target_mask"][:, 0])

    # Evaluation.

    def similarities(self, scores: Tensor, batch: Batch) -> Tensor:
        centres = self.tool.label_centres if batch.get("are_labels") else None
        return similarities(batch.get("summary"), centres, scores)

    def score_batch(self, batch: Batch, ablation: str | None) -> Scored:
        scores = self.scores(batch, ablation).float()
        return self.results(scores, self.similarities(scores, batch), batch)

    def results(self, scores: Tensor, similarity: Tensor, batch: Batch) -> dict[str, Tensor]:
        found = choices.choice_results(scores, batch)
        if not (several := self.several):
            scores = scores.masked_fill(~batch["candidate_mask"], -torch.inf)
            return found | {"signals": signals_of(scores, similarity)}
        return found | {
            "loss": labels.yes_or_no_losses(scores, batch),
            "signals": signals_of(scores, similarity, several.leads(scores, self.label_ids)),
            "selected": several.selected(scores, self.label_ids),
            "wanted": labels.wanted_labels(scores, batch) > 0,
        }

    def unknown(self, split: str) -> Array:
        """Which rows belong to no class."""
        return np.asarray(self.data.table(split).array("unknown") > 0)

    def with_labels(self, rows: Rows, split: str) -> Rows:
        known, unseen = ~self.unknown(split), self.data.table(split).array("unseen")
        if not known.any():
            raise InputError(f"every {split} row has the unknown label; add rows of the classes")
        return {name: column[known] for name, column in (rows | {"unseen": unseen}).items()}

    def right(self, rows: Rows, split: str) -> Array:
        is_right = rows["place"] == 1
        if "selected" in rows:
            is_right = (rows["selected"] == rows["wanted"]).all(1)
            is_right &= self.data.table(split).array("unseen") == 0
        return np.asarray(is_right & ~self.unknown(split))

    def measure(self, rows: Rows, split: str) -> Metrics:
        judge, right = Confidence.read(self.tool.extras), self.right(rows, split)
        found = self.label_metrics(rows, split)
        return found | abstention.abstention_metrics(
            judge, rows["signals"], right, self.unknown(split)
        )

    def label_metrics(self, rows: Rows, split: str) -> Metrics:
        known = self.with_labels(rows, split)
        if "selected" in rows:
            return labels.several_label_metrics(known) | {"loss": within(mean_of(known["loss"]))}
        if self.data.is_table(split):
            return labels.one_label_metrics(known)
        return choices.choice_metrics(known)

    def row_scores(self, rows: Rows, split: str) -> Array:
        scores = np.equal(rows["place"], 1)
        if "selected" in rows:
            sizes = rows["selected"].sum(1) + rows["wanted"].sum(1)
            right = 2 * (rows["selected"] & rows["wanted"]).sum(1)
            scores = np.where(sizes > 0, right / sizes.clip(1), 1)
        unknown = self.unknown(split)
        return np.where(unknown, np.nan, scores) if unknown.any() else scores

    def split_facts(self, rows: Rows, split: str) -> Json:
        judge, right = Confidence.read(self.tool.extras), self.right(rows, split)
        curve = abstention.abstention_facts(judge, rows["signals"], right)
        facts = {"abstention": {"precision": self.precision_wanted or None} | curve}
        if not self.data.is_table(split):
            return facts
        return facts | labels.label_facts(self.with_labels(rows, split), self.label_ids)

    def baselines(self, split: str, rows: Rows) -> dict[str, Metrics]:
        if self.several:
            return {}
        known = compress(self.data.cases(split), ~self.unknown(split))
        examples = ((case, self.data.target_of(record, case)) for record, case in known)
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

    def scored_rows(self, split: str, rows: Array) -> Rows:
        """Some rows as the tool itself scores them."""
        parts, costs = [], self.data.table(split).array("cost")[rows]
        for some in np.array_split(rows, min(int(costs.sum()) // 8_192 + 1, len(rows))):
            batch = to_device(self.data.collate(split, some, EXACT), self.device)
            batch.pop("validation_rows", None)
            with evaluating(self.tool):
                parts.append(self.score_batch(batch, None))
        return {k: np.concatenate([p[k].cpu() for p in parts]) for k in parts[0]}  # type: ignore[union-attr]

    # Calibration.

    def finish(self) -> None:
        self.fit_probabilities()
        self.fit_confidence()

    def _usual_rows(self) -> Array:
        """The validation rows less new feedback, which is mostly mistakes and so no fair sample."""
        usual = np.ones(len(self.data.table("val").array("weight")), bool)
        return usual & ~self.data.new_feedback() if self.data.is_pooled else usual

    def _validation_scores(self) -> Iterator[tuple[Tensor, Batch]]:
        usual = torch.from_numpy(self._usual_rows()).to(self.device)
        with evaluating(self.tool):
            for step in self.data.evaluation_steps("val"):
                batch = to_device(step.batches[0], self.device)
                scores = self.scores(batch, self.workspace_ablation).float()
                batch["candidate_mask"] = batch["candidate_mask"].expand_as(scores)
                names = "target_index", "target_value", "target_mask", "weight", "candidate_mask"
                kept = usual[batch["validation_rows"]]
                yield scores[kept], {name: batch[name][kept] for name in names}

    def rescale(self, scale: float, shift: float) -> None:
        self.tool.rank.rescale(scale, shift)

    def fit_probabilities(self) -> None:
        """A temperature goes into the head, and with several labels their thresholds beside it."""
        if not (several := self.several):
            if self.calibrate and (found := choices.fitted_temperature(self._validation_scores())):
                self.temperature = found * (self.temperature or 1)
                self.rescale(1 / found, 0)
            return
        parts = [(s, labels.wanted_labels(s, batch)) for s, batch in self._validation_scores()]
        scores, wanted = (torch.cat(part).cpu() for part in zip(*parts, strict=True))
        if self.calibrate:
            scale, shift = choices.fitted_scale_and_shift(scores, wanted)
            self.rescale(scale, shift)
            scores, self.temperature = scores * scale + shift, (self.temperature or 1) / scale
        self.tool.extras["several_labels"] = asdict(self.thresholded(several, scores, wanted))

    def thresholded(self, several: SeveralLabels, scores: Tensor, wanted: Tensor) -> SeveralLabels:
        found = labels.best_thresholds(scores.numpy(), wanted.numpy() > 0).tolist()
        sizes = self.data.table("train").ragged("target_index").lengths[~self.unknown("train")]
        thresholds = dict(zip(self.label_ids, found, strict=True))
        return replace(several, thresholds=thresholds, at_least_one=bool(sizes.all()))

    def fit_confidence(self) -> None:
        extras = self.tool.extras
        for name in ("confidence", "abstain_precision"):
            extras.pop(name, None)
        if not (self.label_ids or self.precision_wanted):
            return
        (found,) = self.evaluate("val")
        usual = self._usual_rows()
        signals, right = found.rows["signals"][usual], self.right(found.rows, "val")[usual]
        judge = abstention.fitted_confidence(*self._with_unknown_rows(signals, right))
        extras |= abstention.confidence_extras(judge, signals, right, self.precision_wanted)

    def _with_unknown_rows(self, signals: Array, right: Array) -> tuple[Array, Array, Array]:
        """Those of training were never trained on, so they too show what to hand over."""
        unknown = self.unknown("val")[self._usual_rows()]
        rows = np.flatnonzero(self.unknown("train"))
        if self.data.is_pooled or not len(rows) or self.several:
            return signals, right, unknown
        more = self.scored_rows("train", rows[: min(len(signals), _MOST_UNKNOWN_ROWS)])["signals"]
        added = np.ones(len(more), bool)
        return np.concatenate([signals, more]), np.append(right, ~added), np.append(unknown, added)
