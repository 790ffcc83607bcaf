"""Writing `artifact/`, which appears only once a copy read back from disk has proved itself."""

import math
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tensorcode.artifacts.manifest import CARD, RECORD, WEIGHTS
from tensorcode.checks import Json
from tensorcode.errors import RunError
from tensorcode.files import file_sha256, write_json, write_text
from tensorcode.lightning.base import AnyModule
from tensorcode.lightning.contract import Evaluation

from ..reports.card import model_card


def export(module: AnyModule, validation: Evaluation, record: Json, folder: Path) -> None:
    staging = folder.with_name(f".{folder.name}.staging")
    shutil.rmtree(staging, ignore_errors=True)
    try:
        module.tool.save_pretrained(staging)
        checked = _check_reproduces(module, staging, validation)
        record["artifact"] = {"sha256": file_sha256(staging / WEIGHTS), "reproduced_rows": checked}
        write_json(staging / RECORD, record)
        write_text(staging / CARD, model_card(record))
        staging.rename(folder)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    module.after_export(folder)


def _check_reproduces(module: AnyModule, saved: Path, validation: Evaluation) -> int:
    total, device = module.data.describe()["val"]["rows"], module.device
    rows = np.unique(np.linspace(0, total - 1, module.export_check_rows).astype(int))
    records = list(module.data.records("val", rows))
    judged = {name: column[rows[rows < len(column)]] for name, column in validation.rows.items()}
    judged = module.exported_rows(rows) or judged
    expected = module.predict_records(module.tool.eval(), records)
    reloaded = type(module.tool).from_pretrained(saved)
    ours, theirs = (
        module.cpu().tool.state_dict(),
        reloaded.state_dict(),
    )  # one copy on a GPU at most
    if ours.keys() != theirs.keys() or not all(torch.equal(ours[k], theirs[k]) for k in ours):
        raise _failure("holds other weights than were trained")
    predictions = module.predict_records(reloaded.to(device), records)
    for row, (record, prediction, wanted) in enumerate(
        zip(records, predictions, expected, strict=True)
    ):
        found = {name: column[row] for name, column in judged.items() if row < len(column)}
        if not (_close(prediction, wanted) and module.reproduces(prediction, found)):
            raise _failure(f"does not reproduce the run's prediction for {record.place}")
    return len(records)


def _failure(finding: str) -> RunError:
    return RunError(f"the saved model {finding}. Nothing was exported; the checkpoints are kept.")


def _close(one: Any, other: Any) -> bool:
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_close(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_close, one, other))
    if isinstance(one, float) and isinstance(other, float):
        return math.isclose(one, other, rel_tol=1e-3, abs_tol=1e-4)
    return bool(one == other)
