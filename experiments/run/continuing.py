"""A run from `init_from`: whether it has the earlier data, and whether it made things worse."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from tensorcode import checks
from tensorcode.artifacts.hub import find_artifact
from tensorcode.artifacts.manifest import RECORD, Manifest
from tensorcode.checks import Json
from tensorcode.errors import InputError, RunError
from tensorcode.lightning.base import AnyModule
from tensorcode.lightning.contract import Start, ToolData

from ..configuration.settings import Settings
from ..configuration.targets import build
from ..reports.paired import WORSE, paired_change
from .results import Results
from .stored_record import read_record

_TRAINED_ROWS = "trained_rows"


@dataclass
class Earlier:
    """What the artifact of `init_from` tells about itself. Without one, it is empty."""

    extras: Json = field(default_factory=dict)
    #: For each job that trained it, the most rows that it has learnt from.
    rows: dict[str, int] = field(default_factory=dict)

    @classmethod
    def of(cls, start: Start) -> Self:
        if not start.init_from:
            return cls()
        folder = find_artifact(start.init_from)
        extras, rows = Manifest.read(folder).extras, dict[str, int]()
        record = read_record(folder / RECORD) if (folder / RECORD).is_file() else {}
        for stage in (*record.get("stages", []), record):
            if "train" in stage.get("data", {}):
                job = _family(stage["job"])
                rows[job] = max(rows.get(job, 0), _rows_given(stage["data"]))
        stored = checks.fields(extras.get(_TRAINED_ROWS, {}), _TRAINED_ROWS)
        return cls(extras, rows | {j: checks.integer(n, _TRAINED_ROWS) for j, n in stored.items()})

    def is_continued(self, start: Start, job: str) -> bool:
        """Whether the run trains a part that the artifact has, as opposed to adding one."""
        has_part = not self.rows or _family(job) in self.rows
        return bool(start.init_from and not start.foundation and has_part)

    def weighed(self, start: Start, settings: Settings, data: ToolData) -> Start:
        before = self.rows.get(_family(settings.job), 0)
        is_known = before and self.is_continued(start, settings.job)
        splits = data.describe()
        is_guarded = settings.data["val"] and splits["val"]["sha256"] != splits["train"]["sha256"]
        return replace(
            start,
            share_of_earlier_rows=_rows_given(splits) / before if is_known else 1.0,
            may_forget=bool(settings.allow_forgetting or is_guarded),
        )

    def extras_after(self, job: str, data: ToolData) -> Json:
        """A card and a record are dropped when the weights change, and these counts are not."""
        rows = max(self.rows.get(_family(job), 0), _rows_given(data.describe()))
        return {_TRAINED_ROWS: self.rows | {_family(job): rows}}


def _family(job: str) -> str:
    return "investigator" if job == "decision" else job


def _rows_given(splits: Mapping[str, Json]) -> int:
    """Those of `data.train`, with any that were cut from it."""
    given = (facts for name, facts in splits.items() if name == "train" or "cut_from" in facts)
    return sum(checks.integer(facts.get("rows"), "data.train.rows", 0) for facts in given)


def compared_with_start(module: AnyModule, results: Results, settings: Settings) -> Json:
    """The change on each held-out split, row by row. It also adds the baseline `start`."""
    tool = type(module.tool).from_pretrained(str(settings.init_from), device=module.device)
    start: AnyModule = build(settings.module, "module", tool)
    changes = {}
    for split, evaluation in results.splits.items():
        try:
            start.to(module.device).eval().use(module.data.only(split))
        except InputError:  # such as rows that all have new labels
            continue
        (earlier,) = start.evaluate(split)
        if split == results.compared_on:
            results.baselines["start"] = earlier.metrics
        before = start.row_scores(earlier.rows, split)
        if before is None or start.monitor != module.monitor:
            continue
        # Where validation rows were fitted, each model has seen its own, so both are asked alike.
        own = module.exported_rows(np.arange(len(before))) if split == "val" else None
        after = module.row_scores(own or evaluation.rows, split)
        if after is not None and len(after) == len(before):
            changes[split] = paired_change(module.monitor, before, after)
    return changes


def refuse_worse(record: Json, settings: Settings) -> None:
    for split, change in record.get("against_start", {}).items():
        if change["verdict"] == WORSE and not settings.allow_forgetting:
            low, high = change["interval"]
            raise RunError(
                f"the model is clearly worse than init_from: its {split} {record['main_metric']} "
                f"changed by {change['difference']:+.4g} ({low:+.3g} to {high:+.3g}). Nothing was "
                "exported. To export it all the same, add allow_forgetting=true."
            )
