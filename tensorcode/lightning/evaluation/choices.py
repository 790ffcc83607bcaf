"""Results and metrics of choosing one candidate, for every tool that learns from such feedback."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from tensorcode.lightning import metrics
from tensorcode.lightning.contract import LISTED_MISTAKES, Rows
from tensorcode.lightning.metrics import Metrics
from tensorcode.networks.batches import Array, Batch
from tensorcode.networks.losses import cross_entropy
from tensorcode.training.calibration import FEWEST_MISTAKES, best_temperature


def choice_results(scores: Tensor, batch: Batch) -> dict[str, Tensor]:
    """One entry a row, from scores [B, C] and the batch's targets.

    A row whose label is no candidate has no share: it is a miss, with a `truth` of -1.
    """
    mask, indices, shares = batch["candidate_mask"], batch["target_index"], batch["target_value"]
    scores = scores.masked_fill(~mask, -torch.inf)
    is_right = shares >= shares.amax(1, keepdim=True).clamp(min=2e-6) - 1e-6
    order = scores.argsort(dim=1, descending=True, stable=True)
    places = order.argsort(dim=1).gather(1, indices) + 1
    first_place, nearest = places.masked_fill(~is_right, scores.shape[1] + 1).min(1)
    return {
        "loss": cross_entropy(scores, indices, shares.float(), mask),
        "choice": order[:, 0],
        "top_score": scores.amax(1),
        "confidence": scores.softmax(1).amax(1),
        "truth": indices.gather(1, nearest.unsqueeze(1)).squeeze(1).where(is_right.any(1), -1),
        "place": first_place,
        "right_count": is_right.sum(1),
        "all_on_top": (places * is_right).amax(1) == is_right.sum(1),
    }


def choice_metrics(rows: Rows) -> Metrics:
    correct, known = rows["place"] == 1, rows["right_count"] > 0
    results = {
        "accuracy": metrics.proportion(correct),
        "mrr": metrics.within(metrics.mean(known / rows["place"]), 0, 1),
        "ece": metrics.calibration_error(rows["confidence"], correct),
        "loss": metrics.within(metrics.mean(rows["loss"][known])),
    }
    if rows["right_count"].max() > 1:
        results["all_on_top"] = metrics.proportion(rows["all_on_top"])
    return results


def worst_mistakes(rows: Rows) -> Array:
    wrong = np.flatnonzero(rows["place"] > 1)
    return wrong[np.argsort(-rows["loss"][wrong])[:LISTED_MISTAKES]]


def fitted_temperature(scored: Iterable[tuple[Tensor, Batch]]) -> float | None:
    """From each batch with its scores, or None if they are too little to go by."""
    parts, mistakes = [], 0
    for scores, batch in scored:
        indices, shares = batch["target_index"], batch["target_value"]
        wanted = (scores.gather(1, indices) * shares).sum(1, keepdim=True).float()
        parts.append((scores - wanted).masked_fill(~batch["candidate_mask"], -1e30))
        mistakes += int(
            (((indices == parts[-1].argmax(1, keepdim=True)) * shares).sum(1) == 0).sum()
        )
    return best_temperature(parts, 1 / 16, 16, 14) if mistakes >= FEWEST_MISTAKES else None
