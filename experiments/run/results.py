"""Evaluating a finished tool beside its baselines and ablations, and the record of that."""

import platform
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version

from tensorcode import __version__
from tensorcode.checks import Json
from tensorcode.errors import RunError
from tensorcode.lightning.base import AnyModule
from tensorcode.lightning.contract import Evaluation
from tensorcode.lightning.evaluation.higher_is_better import oriented
from tensorcode.lightning.metrics import Metrics, values_of

from .stored_record import FORMAT_VERSION

_FEW_ROWS = 20


def compared_split(module: AnyModule) -> str:
    return "test" if "test" in module.data.splits else "val"


@dataclass
class Results:
    splits: dict[str, Evaluation]
    compared_on: str  # the split of the baselines and ablations
    baselines: dict[str, Metrics]
    ablations: dict[str, Metrics]

    @classmethod
    def of(cls, module: AnyModule, untrained: Metrics | None = None) -> "Results":
        split = compared_split(module)
        names = [] if module.workspace_ablation else list(module.ablations)
        main, *ablated = module.evaluate(split, [None, *names])
        others = [name for name in module.data.splits if name not in ("train", split)]
        return cls(
            {name: module.evaluate(name)[0] for name in others} | {split: main},
            split,
            module.baselines(split, main.rows) | ({"untrained": untrained} if untrained else {}),
            {name: result.metrics for name, result in zip(names, ablated, strict=True)},
        )

    def record(self, module: AnyModule, job: str) -> Json:
        """The part of `evaluation.json` that a training run and `evaluate` share."""
        sections: dict[str, Mapping[str, Metrics]] = {
            "metrics": {split: result.metrics for split, result in self.splits.items()},
            "baselines": self.baselines,
            "ablations": self.ablations,
        }
        _require_finite(sections)
        data = module.data.describe()
        return {
            "format_version": FORMAT_VERSION,
            "tool": module.tool.identity(),
            "job": job,
            "main_metric": module.monitor,
            "compared_on": self.compared_on,
            **{
                section: {name: values_of(metrics) for name, metrics in rows.items()}
                for section, rows in sections.items()
            },
            "intervals": {
                section: {name: _intervals(metrics) for name, metrics in rows.items()}
                for section, rows in sections.items()
            },
            "data": data,
            **module.facts(),
            **module.split_facts(self.splits[self.compared_on].rows, self.compared_on),
            "warnings": [
                *self._beaten_notes(module.monitor),
                *_size_notes(data),
                *_overlap_notes(data),
                *module.data.notes(),
                *module.warnings(),
            ],
            "limits": module.notes(),
            "versions": _versions(),
        }

    def _beaten_notes(self, metric: str) -> list[str]:
        ours = oriented(metric, self.splits[self.compared_on].metrics[metric].value)
        return [
            f"The baseline `{name}` has a better {self.compared_on} {metric} than this model."
            for name, metrics in self.baselines.items()
            if metric in metrics and oriented(metric, metrics[metric].value) > ours
        ]


def _intervals(metrics: Metrics) -> Json:
    return {name: [estimate.low, estimate.high] for name, estimate in metrics.items()}


def _require_finite(sections: Mapping[str, Mapping[str, Metrics]]) -> None:
    for rows in sections.values():
        for row, metrics in rows.items():
            for name, estimate in metrics.items():
                if not all(abs(part) < float("inf") for part in estimate):
                    raise RunError(f"{name} of {row} is not finite; the weights have diverged")


def _size_notes(data: Mapping[str, Json]) -> list[str]:
    return [
        f"The {split} split is too small to trust its figures or intervals (rows: {facts['rows']})."
        for split, facts in data.items()
        if split != "train" and facts["rows"] < _FEW_ROWS
    ]


def _overlap_notes(data: Mapping[str, Json]) -> list[str]:
    return [
        f"{facts['rows_also_in_train']:,} of {facts['rows']:,} {split} rows also occur in training."
        for split, facts in data.items()
        if facts.get("rows_also_in_train")
    ]


def _versions() -> Json:
    libraries = {name: version(name) for name in ("torch", "lightning", "transformers")}
    return {"tensorcode-lightning": __version__, "python": platform.python_version(), **libraries}
