"""Trains an Investigator's verifier, then fits its temperature on the validation rows."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.lightning.contract import Rows, Start, ToolData
from tensorcode.lightning.fitting.optimization import Optimization
from tensorcode.lightning.metrics import Metrics, calibration_error, mean, proportion, within
from tensorcode.lightning.part import PartModule
from tensorcode.lightning.verifier.prediction import VerifierPredictor, label_order
from tensorcode.lightning.verifier.report import VerifierReporter
from tensorcode.networks.backbones.classifier import class_logits, runs_packed
from tensorcode.networks.batches import Array, Batch, LossTerms
from tensorcode.networks.losses import cross_entropy, weighted
from tensorcode.tools.investigator import Investigator
from tensorcode.tools.nli_labels import LABELS
from tensorcode.tools.part_config import owned
from tensorcode.tools.verifier import Verifier
from tensorcode.training.calibration import FEWEST_MISTAKES

UNCALIBRATED = "uncalibrated"


class VerifierModule(PartModule[ToolData]):
    predictor = VerifierPredictor()
    part_name = "verifier"
    part_field = "verifier_config"
    default_foundation = "cross-encoder/nli-deberta-v3-small"
    monitor = "accuracy"
    ablations = (UNCALIBRATED,)
    class_weights: Tensor

    def __init__(
        self,
        tool: Investigator,
        *,
        label_smoothing: float = 0.0,
        focal_gamma: float = 0.0,
        class_weights: str | Mapping[str, float] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(tool, **options)
        self.label_smoothing = checks.number(label_smoothing, "loss.label_smoothing", 0, 1)
        self.focal_gamma = checks.number(focal_gamma, "loss.focal_gamma", 0, 100)
        self.balance_classes = class_weights == "balanced"
        given = {} if self.balance_classes else class_weights or {}
        named = checks.fields(given, "loss.class_weights", optional=LABELS)
        weights = [
            checks.number(named.get(n, 1), f"loss.class_weights.{n}", 0)
            for n in label_order(self.tool)
        ]
        self.register_buffer("class_weights", torch.tensor(weights, device=tool.device), False)
        self.capturable = runs_packed(self.model)
        self._fit: Json | None = None
        self._latest: tuple[Batch, Tensor] | None = None

    @property
    def verifier(self) -> Verifier:
        return owned(self.tool.verifier, "verifier")

    @property
    def model(self) -> Any:
        return self.verifier.model

    @classmethod
    def add_part(cls, tool: Investigator, foundation: str, start: Start) -> None:
        settings = {f"verifier_{name}": value for name, value in start.model.items()}
        tool.add_verifier(foundation, revision=start.revision, allow_new_head=True, **settings)

    def default_optimization(self) -> Optimization:
        return Optimization(lr=4e-5)

    def default_epochs(self, steps_per_epoch: int) -> int:
        return int(np.clip(round(600 / steps_per_epoch), 2, 10))

    def training_tokens(self) -> Iterable[Array]:
        return [self.data.table("train").ragged("ids").values]

    def begin(self) -> None:
        super().begin()
        if self.balance_classes and "train" in self.data.splits:
            counts = self._training_counts()
            self.class_weights.copy_(torch.from_numpy(counts.mean() / np.maximum(counts, 1)))

    def _training_counts(self) -> Array:
        return np.bincount(self.data.table("train").array("label"), minlength=3)

    def loss_terms(self, batch: Batch) -> LossTerms:
        labels = batch["label"]
        with self.with_used_rows():
            logits = class_logits(self.model, batch, len(labels))
        losses = cross_entropy(
            logits, labels[:, None], smoothing=self.label_smoothing, focal_gamma=self.focal_gamma
        )
        return weighted(losses, batch["weight"] * self.class_weights[labels])

    def score_batch(self, batch: Batch, ablation: str | None) -> dict[str, Tensor]:
        if self._latest is None or self._latest[0] is not batch:
            self._latest = batch, class_logits(self.model, batch).float()
        logits = self._latest[1]
        if ablation != UNCALIBRATED:
            self.verifier.drop_stale_calibration()
            logits = self.verifier.calibration(logits)
        return {"log_p": logits.log_softmax(1), "label": batch["label"]}

    def measure(self, rows: Rows, split: str) -> Metrics:
        return _metrics(rows["log_p"], rows["label"])

    def row_scores(self, rows: Rows, split: str) -> Array:
        return np.asarray(rows["log_p"].argmax(1) == rows["label"])

    def finish(self) -> None:
        super().finish()
        rows = self.evaluate("val", [UNCALIBRATED])[0].rows
        logits, labels = torch.from_numpy(rows["log_p"]), torch.from_numpy(rows["label"])
        mistakes = int((logits.argmax(1) != labels).sum())
        sharpen = mistakes >= FEWEST_MISTAKES
        self._fit = self.verifier.calibration.fit(logits, labels, sharpen=sharpen)

    def baselines(self, split: str, rows: Rows) -> dict[str, Metrics]:
        labels = rows["label"]
        counts = (
            self._training_counts()
            if "train" in self.data.splits
            else np.bincount(labels, minlength=3)
        )
        shares = (counts + 1) / (counts + 1).sum()
        return {"majority": _metrics(np.tile(np.log(shares), (len(labels), 1)), labels)}

    def reporter(self) -> VerifierReporter:
        return VerifierReporter(self.tool, self.data, self._fit)


def _metrics(log_p: Array, labels: Array) -> Metrics:
    probabilities, correct = np.exp(log_p), log_p.argmax(1) == labels
    nll = within(mean(-log_p[np.arange(len(labels)), labels]))
    return {
        "accuracy": proportion(correct),
        "loss": nll,
        "nll": nll,
        "brier": within(mean(np.square(probabilities - np.eye(3)[labels]).sum(1))),
        "ece": calibration_error(probabilities.max(1), correct),
    }
