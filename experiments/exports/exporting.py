"""The path of every export: write, load in its own runtime, match, evaluate, gate, publish."""

import shutil
import statistics
import time
import uuid
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch

from tensorcode import __version__
from tensorcode.artifacts.manifest import CARD, RECORD, WEIGHTS
from tensorcode.checks import Json
from tensorcode.errors import InputError, RunError
from tensorcode.files import PARTIAL_SUFFIX, file_sha256, write_json, write_text
from tensorcode.lightning.base import AnyModule
from tensorcode.lightning.contract import Example
from tensorcode.lightning.evaluation.higher_is_better import LOWER_IS_BETTER, oriented
from tensorcode.lightning.metrics import values_of

from ..commands.artifact_loading import open_artifact, ready_to_evaluate
from ..configuration.targets import build
from ..reports.paired import paired_change
from ..reports.table import print_table
from ..run.gates import enforce_gates
from . import record as stored
from .card import export_card, findings, results_table
from .formats import target_for
from .settings import ExportSettings
from .target import MadeUp, Runner, Target

_MATCHED_ROWS = 256
_TIMED_CALLS, _TIMED_SECONDS = 30, 1.0
_NOTHING = "Nothing was exported."


def export(settings: ExportSettings) -> Json:
    output = Path(settings.output).expanduser().resolve()
    _require_free(output)
    artifact, module, split = _opened(settings)
    if settings.gates and not split:
        raise InputError("gates need data.test=FILE to be measured on")
    target = target_for(module, settings.job, settings.format, settings)
    made_up: list[Example] = [MadeUp(inputs) for inputs in target.made_up()]
    real = _spread(module, split) if split else []
    staging = output.with_name(f".{output.name:.100}.{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}")
    staging.mkdir(parents=True)
    try:
        run, match = _written(target, staging, [*made_up, *real], settings)
        record: Json = _described(target, settings) | {
            "match": match,
            "files": stored.digests(staging),
        }
        record["artifact"] = {"sha256": file_sha256(artifact / WEIGHTS)}
        if split:
            record |= _measured(target, run, split)
        elif settings.quantize:
            record["warnings"].append(
                "What int8 costs in quality was not measured: give data.test."
            )
        record |= _costs(target, run, (real or made_up), artifact, staging)
        item = target.item(made_up[0])
        record["probe"] = {"input": item, "output": stored.probe_result(run, item)}
        _print(record)
        if split:
            _refuse_drop(record, settings.max_drop)
            enforce_gates(settings.gates, record, split, _NOTHING)
        write_text(staging / CARD, export_card(record, target.needs))
        record["card_sha256"] = file_sha256(staging / CARD)
        write_json(staging / RECORD, record)
        _publish(staging, output)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    print(f"Export: {settings.output}")
    return record


def _require_free(output: Path) -> None:
    """Only an earlier export is replaced, and only if nothing in it was added or changed."""
    if not output.exists() or (output.is_dir() and not any(output.iterdir())):
        return
    if stored.is_export(output):
        found, record = stored.digests(output).items(), stored.read_export(output)
        recorded = record["files"] | {CARD: record.get("card_sha256")}
        if all(name == RECORD or recorded.get(name) == digest for name, digest in found):
            return
    raise InputError(
        f"{output} holds files that no export wrote, or that were edited; choose another output"
    )


def _opened(settings: ExportSettings) -> tuple[Path, AnyModule, str | None]:
    if settings.data["test"] is None and settings.data["train"] is None:
        folder, tool, _ = open_artifact(settings)
        return folder, build(settings.module, "module", tool).eval(), None
    folder, module = ready_to_evaluate(settings)
    return folder, module, "test" if "test" in module.data.splits else "val"


def _spread(module: AnyModule, split: str) -> list[Example]:
    last = module.data.describe()[split]["rows"] - 1
    return list(
        module.data.records(split, np.unique(np.linspace(0, last, _MATCHED_ROWS, dtype=int)))
    )


def _written(
    target: Target, folder: Path, records: Sequence[Example], settings: ExportSettings
) -> tuple[Runner, Json]:
    """A quantised model is made from one that has matched in float32."""
    target.write(folder)
    run = stored.load_runner(target.runner, folder)
    match = target.match(run, records, exact=True)
    if settings.quantize:
        from .onnx.int8 import quantise

        del run  # it holds the float32 weights
        quantise(folder, by_blocks=target.int8_by_blocks)
        run = stored.load_runner(target.runner, folder)
        match = target.match(run, records, exact=False)
    return run, match


def _described(target: Target, settings: ExportSettings) -> Json:
    libraries = {name: version(name) for name in ("torch", *target.needs.split())}
    limits = target.notes()
    if settings.quantize and not target.int8_by_blocks:
        limits.append("In int8, a result varies a little with the other inputs of its batch.")
    return {
        "format": stored.FORMAT,
        "format_version": stored.FORMAT_VERSION,
        "tool": target.tool.identity(),
        "job": settings.job,
        "export": {name: getattr(settings, name) for name in ("format", "quantize", "adapter")}
        | {"runner": target.runner, "title": target.title},
        "gates": settings.gates,
        "max_drop": settings.max_drop,
        "warnings": [],
        "limits": limits,
        "versions": {"tensorcode-lightning": __version__} | libraries,
    }


def _measured(target: Target, run: Runner, split: str) -> Json:
    """Laid out as an artifact's record, with the artifact as the baseline."""
    module = target.module
    (before,), after = module.evaluate(split), target.evaluate(run, split)
    sections = {"metrics": {split: after.metrics}, "baselines": {"artifact": before.metrics}}
    found = {name: {k: values_of(v) for k, v in rows.items()} for name, rows in sections.items()}
    intervals = {
        name: {row: {k: [v.low, v.high] for k, v in own.items()} for row, own in rows.items()}
        for name, rows in sections.items()
    }
    data = module.data.describe()
    record: Json = found | {"ablations": {}, "intervals": intervals, "data": {split: data[split]}}
    record |= {"main_metric": module.monitor, "compared_on": split}
    old, new = (module.row_scores(side.rows, split) for side in (before, after))
    if old is not None:
        record["change"] = paired_change(module.monitor, old, new)
    if split == "val":
        record["warnings"] = [
            "The model was chosen on these validation rows and may have learnt them, so the "
            "figures show only what exporting changed."
        ]
    return record


def _costs(
    target: Target, run: Runner, records: Sequence[Example], artifact: Path, folder: Path
) -> Json:
    def size(folder: Path) -> int:
        files = (path for path in folder.rglob("*") if path.name not in (CARD, RECORD))
        return sum(path.stat().st_size for path in files if path.is_file())

    return {
        "size_bytes": {"artifact": size(artifact), "export": size(folder)},
        "latency_ms": _latencies(target, run, records) | {"threads": torch.get_num_threads()},
    }


def _latencies(target: Target, run: Runner, records: Sequence[Example]) -> Json:
    """The two take turns on the same inputs, so that other work slows them alike."""
    times: dict[str, list[float]] = {"artifact": [], "export": []}
    for record in records[:_TIMED_CALLS]:
        item, start = target.item(record), time.perf_counter()
        target.expected([record])
        middle = time.perf_counter()
        run([item])
        times["artifact"].append(middle - start)
        times["export"].append(time.perf_counter() - middle)
        if sum(times["artifact"]) > _TIMED_SECONDS:
            break
    return {side: 1e3 * statistics.median(own) for side, own in times.items()}


def _print(record: Json) -> None:
    print_table(*results_table(record))
    print(*findings(record))
    for warning in record["warnings"]:
        print(f"Note: {warning}")


def _refuse_drop(record: Json, allowed: float) -> None:
    name, split = record["main_metric"], record["compared_on"]
    before, after = record["baselines"]["artifact"][name], record["metrics"][split][name]
    # A loss or an error has no scale of its own, so its rise counts as a share of it.
    allowed *= abs(before) if name in LOWER_IS_BETTER else 1
    if not oriented(name, before) - oriented(name, after) <= allowed + 1e-6:
        advice = "Leave `quantize` out, or raise" if record["export"]["quantize"] else "Raise"
        raise RunError(
            f"exporting takes {name} from {before:.4g} to {after:.4g}, which is more than "
            f"max_drop={record['max_drop']:g} allows. {advice} max_drop. {_NOTHING}"
        )


def _publish(staging: Path, output: Path) -> None:
    _require_free(output)
    earlier = staging.with_suffix(".earlier")
    if output.exists():
        output.rename(earlier)
    staging.rename(output)
    shutil.rmtree(earlier, ignore_errors=True)
