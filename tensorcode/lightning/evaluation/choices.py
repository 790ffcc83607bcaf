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
from tensorcode.training.calibration import best_temperature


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
    """From each batch with its scores, or None if no row has a target."""
    batches = [(scores.float(), batch) for scores, batch in scored]
    rows = sum(int(batch["target_mask"][:, 0].sum()) for _, batch in batches)
    # As if one more row had gone to its runner-up, so that a perfect table does not look certain.
    doubt, parts = 1 / (rows + 2), []
    for scores, batch in batches:
        has_target, indices = batch["target_mask"][:, 0], batch["target_index"]
        scores = scores.masked_fill(~batch["candidate_mask"], -1e30)
        right = (scores.gather(1, indices) * batch["target_value"]).sum(1, keepdim=True).float()
        rival = scores.scatter(1, indices, -1e30).amax(1, keepdim=True)
        wanted = right.lerp(rival.where(rival > -1e30, right), doubt)
        parts.append((scores - wanted)[has_target])
    return best_temperature(parts, 1 / 64, 64, 18) if rows else None


def fitted_scale_and_shift(scores: Tensor, wanted: Tensor) -> tuple[float, float]:
    """Platt's two numbers, for labels that are each a yes-or-no question."""
    design = torch.stack([scores.flatten(), torch.ones_like(scores).flatten()], 1).double()
    aims = (wanted.flatten().double() * wanted.numel() + 1) / (wanted.numel() + 2)
    found = design.new_zeros(2)
    for _ in range(20):
        shares = (design @ found).sigmoid()
        curve = (design.T * (shares * (1 - shares))) @ design + 1e-6 * torch.eye(2).to(design)
        found -= torch.linalg.solve(curve, design.T @ (shares - aims))
    return max(float(found[0]), 1e-3), float(found[1])
