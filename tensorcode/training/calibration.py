"""How far probabilities can be trusted, and two ways to improve that on held-out rows."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.limits import MAX_BINS
from tensorcode.networks.batches import Array

#: With fewer mistakes to go by, a fitted temperature only makes a model sure of everything.
FEWEST_MISTAKES = 10


def expected_calibration_error(confidence: Array, correct: Array, bins: int = 15) -> float:
    places = np.minimum((confidence * bins).astype(int), bins - 1)
    gaps = confidence.astype(np.float64) - correct
    return float(np.abs(np.bincount(places, gaps)).sum() / len(gaps))


def best_temperature(parts: Sequence[Tensor], lowest: float, highest: float, steps: int) -> float:
    """That of least cross-entropy, for logits [n, classes] less each row's logit of its target."""
    # Cross-entropy is convex in 1 / temperature, so the sign of its slope finds the minimum.
    low, high = 1 / highest, 1 / lowest
    for _ in range(steps):
        middle = (low + high) / 2
        rising = sum(((part * middle).softmax(1) * part).sum() for part in parts) > 0
        low, high = (low, middle) if rising else (middle, high)
    return 2 / (low + high)


def evaluate_calibration(logits: Tensor, labels: Tensor, *, n_bins: int = 15) -> Json:
    """`nll`, `brier`, `accuracy` and `ece` of logits [n, classes] against class indices [n].

    Args:
        logits, labels: Of rows that the model was not trained on.
        n_bins: The bins of `ece`.
    """
    n_bins = checks.integer(n_bins, "n_bins", maximum=MAX_BINS)
    logits, labels = _checked_rows(logits, labels)
    probabilities = logits.softmax(1)
    confidence, correct = probabilities.amax(1), (logits.argmax(1) == labels).double()
    errors = probabilities - nn.functional.one_hot(labels, logits.shape[1])
    return {
        "nll": nn.functional.cross_entropy(logits, labels).item(),
        "brier": errors.square().sum(1).mean().item(),
        "accuracy": correct.mean().item(),
        "ece": expected_calibration_error(confidence.numpy(), correct.numpy(), n_bins),
        "sample_count": len(labels),
    }


class TemperatureCalibration(nn.Module):
    """Divides logits by one fitted number, which changes confidence but never the winner."""

    temperature: Tensor
    calibrated: Tensor
    sample_count: Tensor

    def __init__(
        self, *, min_temperature: float = 0.05, max_temperature: float = 100.0, iterations: int = 64
    ) -> None:
        super().__init__()
        self.min_temperature = checks.number(min_temperature, "min_temperature", 1e-300, 1)
        self.max_temperature = checks.number(max_temperature, "max_temperature", 1)
        self.iterations = checks.integer(iterations, "iterations", maximum=256)
        self.register_buffer("temperature", torch.tensor(1.0, dtype=torch.float64))
        self.register_buffer("calibrated", torch.tensor(False))
        self.register_buffer("sample_count", torch.tensor(0))
        #: Lets the owner of the logits note which weights a fit belongs to.
        self.after_fit: Callable[[], None] | None = None

    def forward(self, logits: Tensor) -> Tensor:
        return logits / self.temperature.to(logits.device)

    def fit(self, logits: Tensor, labels: Tensor, *, sharpen: bool = True) -> Json:
        """Choose the temperature with the lowest cross-entropy; at least 1 unless `sharpen`."""
        logits, labels = _checked_rows(logits, labels)
        bounds = self.min_temperature, self.max_temperature
        above_label = logits - logits.gather(1, labels.unsqueeze(1))
        options = (1.0, *bounds, best_temperature([above_label], *bounds, self.iterations))
        best = min(options, key=lambda t: nn.functional.cross_entropy(logits / t, labels).item())
        best = best if sharpen else max(best, 1.0)
        report = {
            "before": evaluate_calibration(logits, labels),
            "after": evaluate_calibration(logits / best, labels),
            "temperature": best,
        }
        self._store(best, len(labels))
        if self.after_fit:
            self.after_fit()
        return report

    def reset(self) -> None:
        self._store(1.0, 0)

    def _store(self, temperature: float, rows: int) -> None:
        self.temperature.fill_(temperature)
        self.calibrated.fill_(rows > 0)
        self.sample_count.fill_(rows)


def fit_threshold(scores: Tensor, labels: Tensor, *, max_error: float) -> Json:
    """The lowest confidence from which at most `max_error` of these answers were wrong.

    Args:
        scores: Each answer's confidence.
        labels: Whether each answer was right.
        max_error: The share that may be wrong.
    """
    max_error = checks.number(max_error, "max_error", 0, 1)
    scores, labels = _checked_answers(scores, labels)
    scores, order = scores.sort(descending=True)
    thresholds, ties = scores.unique_consecutive(return_counts=True)
    accepted = ties.cumsum(0)
    errors = (~labels[order]).double().cumsum(0)[accepted - 1] / accepted
    threshold, error, count = None, None, 0
    if allowed := (errors <= max_error).nonzero().flatten().tolist():
        lowest = allowed[-1]
        threshold, error, count = thresholds[lowest].item(), errors[lowest].item(), accepted[lowest]
    return {
        "threshold": threshold,
        "error": error,
        "accepted_count": int(count),
        "sample_count": len(scores),
        "coverage": int(count) / len(scores),
        "max_error": max_error,
        "empirical": True,
    }


def _floats(values: object, field: str) -> Tensor:
    if not isinstance(values, Tensor) or not values.is_floating_point():
        raise TypeError(f"{field} must be a floating-point tensor")
    if not values.isfinite().all():
        raise InputError(f"{field} must be finite")
    return values.detach().to("cpu", torch.float64)


def _checked_rows(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    logits = _floats(logits, "logits")
    whole = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)
    if not isinstance(labels, Tensor) or labels.dtype not in whole:
        raise TypeError("labels must be an integer tensor")
    if logits.ndim != 2 or not len(logits) or logits.shape[1] < 2:
        raise checks.refusal("the shape of logits", "[rows ≥ 1, classes ≥ 2]", list(logits.shape))
    if labels.shape != logits.shape[:1]:
        raise checks.refusal("the shape of labels", f"[{len(logits)}]", list(labels.shape))
    labels = labels.to("cpu", torch.int64)
    if labels.min() < 0 or labels.max() >= logits.shape[1]:
        raise InputError(f"labels must be class indices from 0 to {logits.shape[1] - 1}")
    return logits, labels


def _checked_answers(scores: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    scores = _floats(scores, "scores")
    if not isinstance(labels, Tensor) or labels.dtype != torch.bool:
        raise TypeError("labels must be a boolean tensor: whether each answer was right")
    if scores.ndim != 1 or not len(scores) or labels.shape != scores.shape:
        raise InputError("scores and labels must be nonempty vectors of one length")
    if scores.min() < 0 or scores.max() > 1:
        raise InputError("scores must be confidences from 0 to 1")
    return scores, labels.cpu()
