"""`data.folds=K`: a run for each fold, and their mean and spread."""

import copy
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import mean, stdev

from tensorcode.checks import Json

from ..configuration.settings import Settings
from .folder import RunFolder


def across_folds(settings: Settings, run: Callable[[Settings], None]) -> Json | None:
    """Each fold is an ordinary run inside `output_dir`, so it resumes as any other does."""
    count = settings.data.get("folds")
    if not count or settings.data.get("fold") or settings.trainer.fast_dev_run:
        return None
    results = []
    for fold in range(1, count + 1):
        print(f"Fold {fold} of {count}", file=sys.stderr)
        folder = str(Path(settings.output_dir) / "folds" / str(fold))
        plain = copy.deepcopy(settings.plain)
        plain |= {"output_dir": folder, "export": False, "gates": {}, "logger": {}}
        plain["data"] |= {"fold": fold, "test": None}
        run(Settings.of(plain))
        results += [r["metrics"]["val"] for r in [RunFolder(folder).finished_record(False)] if r]
    if len(results) < count:  # a rank on another node
        return None
    names = [name for name in results[0] if all(name in one for one in results)]
    columns = {name: [one[name] for one in results] for name in names}
    return {
        "count": count,
        "metrics": {n: {"mean": mean(v), "std": stdev(v), "values": v} for n, v in columns.items()},
    }
