"""Paired differences between the arms of an ablation and the full model."""

from collections.abc import Mapping, Sequence

import numpy as np

from tensorcode.checks import Json
from tensorcode.lightning.evaluation.higher_is_better import LOWER_IS_BETTER

from ..commands.sweep import Outcome
from ..run.folder import RunFolder
from .paired import BETTER, UNCLEAR, WORSE, Values, paired_interval, verdict

FULL = "full"
FORMAT_VERSION = 1
_VERDICTS = {BETTER: "helps", WORSE: "hurts", UNCLEAR: "no clear effect"}
BySeed = Mapping[int, Outcome]


def study_of(outcomes: Sequence[Outcome], arms: Mapping[str, Json]) -> Json:
    runs: dict[str, dict[int, Outcome]] = {name: {} for name in (FULL, *arms)}
    for job in outcomes:
        if job.record:
            runs[job.varied["arm"]][job.record["training"]["seed"]] = job
    first = next(iter(runs[FULL].values())).record
    metric, split = first["main_metric"], first["compared_on"]
    results = {
        name: {"changes": arms.get(name, {})}
        | _summary(jobs, split)
        | ({} if name == FULL else _against(runs[FULL], jobs, metric, split))
        for name, jobs in runs.items()
    }
    return {
        "format_version": FORMAT_VERSION,
        "job": first["job"],
        "metric": metric,
        "lower_is_better": metric in LOWER_IS_BETTER,
        "split": split,
        "data": {key: first["data"][split][key] for key in ("rows", "sha256")},
        "foundation": first["foundation"],
        "seeds": list(runs[FULL]),
        "arms": results,
        "baselines": {
            name: _mean([job.record["baselines"][name][metric] for job in runs[FULL].values()])
            for name, values in first["baselines"].items()
            if metric in values
        },
        "failed": [job.varied for job in outcomes if job.error],
        "warnings": first["warnings"],
    }


def _mean(values: Sequence[float]) -> float | None:
    return float(np.mean(values)) if values else None


def _summary(jobs: BySeed, split: str) -> Json:
    values = [job.result(split) for job in jobs.values()]
    return {
        "by_seed": dict(zip(map(str, jobs), values, strict=True)),
        "mean": _mean(values),
        "std": float(np.std(values, ddof=1)) if len(values) > 1 else None,
    }


def _against(full: BySeed, arm: BySeed, metric: str, split: str) -> Json:
    pairs = [(full[seed], arm[seed]) for seed in arm if seed in full]
    by_seed = [ours.result(split) - theirs.result(split) for theirs, ours in pairs]
    by_row = _row_differences(pairs, split)
    interval = paired_interval(np.array(by_seed), *([] if by_row is None else [by_row]))
    same = all(one.record["metrics"] == other.record["metrics"] for one, other in pairs)
    return {
        "difference": _mean(by_seed),
        "interval": interval,
        "interval_over": ["seeds"] if by_row is None else ["seeds", "rows"],
        "verdict": _VERDICTS[verdict(metric, interval)] if pairs else "failed",
        "identical": bool(pairs) and same,
    }


def _row_differences(pairs: Sequence[tuple[Outcome, Outcome]], split: str) -> Values | None:
    """One a row; None unless both runs of each pair were scored on the same rows."""
    differences = []
    for full, arm in pairs:
        theirs, ours = _row_scores(full, split), _row_scores(arm, split)
        same_file = full.record["data"][split]["sha256"] == arm.record["data"][split]["sha256"]
        if theirs is None or ours is None or len(theirs) != len(ours) or not same_file:
            return None
        differences.append(ours - theirs)
    if not differences:
        return None
    if "cut_from" in pairs[0][0].record["data"][split]:  # each seed cuts other rows
        return np.concatenate(differences)
    by_row: Values = np.mean(differences, axis=0)
    return by_row


def _row_scores(job: Outcome, split: str) -> Values | None:
    path = RunFolder(job.folder).row_scores
    scores: Values | None = np.load(path, allow_pickle=False) if path.is_file() else None
    return scores if scores is not None and np.isclose(scores.mean(), job.result(split)) else None
