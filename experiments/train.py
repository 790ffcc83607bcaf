"""One path through a run: check, load, fit, evaluate, export."""

import sys
from dataclasses import asdict
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer, seed_everything
from lightning.pytorch.callbacks import LambdaCallback

from tensorcode.artifacts.manifest import RECORD
from tensorcode.checks import Json
from tensorcode.files import read_json, write_json
from tensorcode.lightning.base import ToolModule
from tensorcode.lightning.checkpoints import Checkpoints, read_checkpoint
from tensorcode.lightning.contract import ToolData
from tensorcode.lightning.metrics import Estimate, Metrics
from tensorcode.lightning.progress import ShowProgress

from .export import export
from .gates import check_gate_names, enforce_gates
from .hardware import describe_device, make_trainer, prepare_process
from .provenance import provenance, start_of
from .report import write_report
from .results import Results, compared_split
from .results_table import print_results
from .run_folder import RunFolder
from .settings import build, target_of


def train(settings: Json, *extra_callbacks: Callback) -> Json | None:
    """Run, or go on with, the job that the settings describe. Rank 0 returns its record."""
    prepare_process()
    folder = RunFolder(settings["output_dir"])
    module_class, _ = target_of(settings["module"], "module")
    start = module_class.completed(start_of(settings))
    data: ToolData = build(settings["data"], "data")
    data.load_records()
    origin = provenance(start)
    hashes = {f"data.{split}": facts["sha256"] for split, facts in data.describe().items()}
    contents = hashes | {name: origin[name] for name in ("foundation", "init_from")}
    folder.check_usable(settings, contents)
    if (folder.artifact / RECORD).is_file():
        return _already_finished(folder, settings)

    seed_everything(settings["seed"], verbose=False)
    tool = module_class.build_tool(start, data)
    tool.extras["job"] = settings["job"]
    module: ToolModule[Any] = build(settings["module"], "module", tool)
    checkpoints = Checkpoints(folder.checkpoints, **settings["checkpoint"])
    trainer = _trainer(settings, module, folder, [checkpoints, *extra_callbacks])
    device = trainer.strategy.root_device
    module.to(device).use(data)
    _plan_length(trainer, module, checkpoints, settings)
    untrained = None
    if trainer.is_global_zero:
        folder.claim(settings, contents)
        untrained = _untrained_metrics(module, folder)
        check_gate_names(settings["gates"], untrained)

    _fit(trainer, module, checkpoints, folder)
    if not trainer.is_global_zero:
        return None
    module.to(device).load_trained(read_checkpoint(checkpoints.best_path)["state_dict"])
    module.eval().finish()
    results = Results.of(module, untrained)
    record = results.record(module, settings["job"]) | origin
    record["training"] = _training_facts(trainer, module, checkpoints, settings, device)
    record |= {"gates": settings["gates"], "usage": module.usage()}
    _publish(module, results, record, folder, settings)
    return record


def _already_finished(folder: RunFolder, settings: Json) -> Json:
    record: Json = read_json(folder.artifact / RECORD)
    print_results(record)
    enforce_gates(settings["gates"], record["metrics"]["val"])
    print(f"This run has already finished. Artifact: {folder.artifact}")
    return record


def _trainer(
    settings: Json, module: ToolModule[Any], folder: RunFolder, callbacks: list[Callback]
) -> Trainer:
    def write_metrics(trainer: Trainer, *_: Any) -> None:
        if trainer.is_global_zero:
            folder.write_metrics(module.history)

    callbacks.append(LambdaCallback(on_save_checkpoint=write_metrics))
    if settings["trainer"]["enable_progress_bar"]:
        callbacks.append(ShowProgress())
    return make_trainer(settings["trainer"], module, callbacks, [])


def _plan_length(
    trainer: Trainer, module: ToolModule[Any], checkpoints: Checkpoints, settings: Json
) -> None:
    steps = module.data.steps_per_epoch()
    if trainer.max_epochs == -1 and trainer.max_steps == -1:
        trainer.fit_loop.max_epochs = max(module.default_epochs(steps), trainer.min_epochs or 0)
    limits = (trainer.max_steps, steps * (trainer.max_epochs or -1))
    interval = trainer.val_check_interval
    between = interval if isinstance(interval, int) else steps * float(interval)
    validations = min(limit for limit in limits if limit > 0) / between
    validations /= trainer.check_val_every_n_epoch or 1
    patience = settings["early_stopping"]["patience"]
    # Much is gained as the rate decays, so a plateau has to last to count as one.
    checkpoints.patience = max(3, round(0.4 * validations)) if patience == "auto" else patience


def _untrained_metrics(module: ToolModule[Any], folder: RunFolder) -> Metrics:
    """Measured before training, so that a fault in evaluation shows early, and only once."""
    path = folder.checkpoints / "untrained.json"
    if not (path.is_file() and folder.last_checkpoint.is_file()):
        metrics = module.untrained_metrics(compared_split(module))
        write_json(path, metrics)
    return {name: Estimate(*parts) for name, parts in read_json(path).items()}


def _fit(
    trainer: Trainer, module: ToolModule[Any], checkpoints: Checkpoints, folder: RunFolder
) -> None:
    resumed = folder.last_checkpoint if folder.last_checkpoint.is_file() else None
    if resumed:
        stored = read_checkpoint(resumed)
        module.on_load_checkpoint(stored)
        checkpoints.load_state_dict(stored["callbacks"][checkpoints.state_key])
        if trainer.is_global_zero:
            print(f"Resuming from step {stored['global_step']}.", file=sys.stderr)
    if not checkpoints.finished:
        trainer.fit(module, datamodule=module.data, ckpt_path=resumed, weights_only=True)


def _training_facts(
    trainer: Trainer,
    module: ToolModule[Any],
    checkpoints: Checkpoints,
    settings: Json,
    device: torch.device,
) -> Json:
    return {
        "steps": checkpoints.validated_step,
        "examples": module.examples_seen,
        "seconds": module.training_seconds,
        "best_step": checkpoints.best_step,
        "batch_size": settings["batch_size"],
        "seed": settings["seed"],
        "optimizer": asdict(module.optimization),
        "precision": str(trainer.precision),
        "device": describe_device(device),
        "ranks": trainer.world_size,
    }


def _publish(
    module: ToolModule[Any], results: Results, record: Json, folder: RunFolder, settings: Json
) -> None:
    details = module.details(results.splits[results.compared_on].rows, results.compared_on)
    write_report(folder.report, record, details, module.history)
    write_json(folder.path / RECORD, record)
    print_results(record)
    print(f"Report: {folder.report}")
    enforce_gates(settings["gates"], record["metrics"]["val"])
    if settings["export"]:
        export(module, results.splits["val"], record, folder.artifact)
        print(f"Artifact: {folder.artifact}")
