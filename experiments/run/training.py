"""One path through a run: check, load, fit, evaluate, export."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict
from typing import Any

import numpy as np
from lightning.pytorch import Callback, Trainer, seed_everything
from lightning.pytorch.callbacks import LambdaCallback

from tensorcode.checks import Json
from tensorcode.files import read_json, replacing, write_json
from tensorcode.lightning.base import ToolModule
from tensorcode.lightning.callbacks.checkpoints import Checkpoints, read_checkpoint
from tensorcode.lightning.callbacks.progress import ShowProgress
from tensorcode.lightning.contract import ToolData
from tensorcode.lightning.metrics import Estimate, Metrics

from ..configuration.settings import build, target_of
from ..processes.hardware import describe_device, prepare_process
from ..processes.placement import is_leader
from ..reports.page import write_report
from ..reports.table import print_results
from .export import export
from .folder import RunFolder, run_identity
from .gates import check_gate_names, enforce_gates
from .provenance import contents, pinned, provenance, start_of
from .results import Results, compared_split
from .tracking import log_artifact, log_results, tracked
from .trainer import make_trainer, process_group, quieten_lightning


def train(settings: Json, *callbacks: Callback) -> Json | None:
    """Run, or go on with, the job that the settings describe. Rank 0 returns its record."""
    prepare_process()
    quieten_lightning()
    folder, leads = RunFolder(settings["output_dir"]), is_leader()
    module_class, _ = target_of(settings["module"], "module")
    start = module_class.completed(start_of(settings))
    data: ToolData = build(settings["data"], "data")
    data.load_records()
    origin, identity = provenance(start), run_identity(settings, contents(start, data))
    with ExitStack() as held:
        if leads:
            held.enter_context(folder.held(identity))
        if finished := folder.finished_record(settings["export"]):
            return _already_finished(finished, folder, settings) if leads else None

        seed_everything(settings["seed"], verbose=False)
        tool = module_class.build_tool(start, data)
        tool.extras["job"] = settings["job"]
        module: ToolModule[Any] = build(settings["module"], "module", tool)
        checkpoints = Checkpoints(folder.checkpoints, **settings["checkpoint"])
        trainer = _trainer(settings, module, folder, [checkpoints, *callbacks])
        with process_group(trainer):
            module.to(trainer.strategy.root_device).use(data)
            if leads:
                run_id = folder.claim(pinned(settings, origin), identity)
                trainer.loggers = held.enter_context(tracked(settings, folder, run_id))
            untrained = _fit(trainer, module, checkpoints, folder, settings)
        if not leads:
            return None

        best = read_checkpoint(checkpoints.best_path)["state_dict"]
        module.to(trainer.strategy.root_device).load_trained(best)
        module.eval().finish()
        results = Results.of(module, untrained)
        record = results.record(module, settings["job"]) | origin
        record["training"] = _training_facts(trainer, module, checkpoints, settings)
        record |= {"gates": settings["gates"], "usage": module.usage()}
        _publish(module, results, record, folder, settings)
    return record


def _already_finished(record: Json, folder: RunFolder, settings: Json) -> Json:
    print_results(record)
    artifact = f" Artifact: {folder.artifact}" if settings["export"] else ""
    print(f"This run has already finished.{artifact}")
    enforce_gates(settings["gates"], record["metrics"]["val"])
    return record


def _trainer(
    settings: Json, module: ToolModule[Any], folder: RunFolder, callbacks: Sequence[Callback]
) -> Trainer:
    def write_metrics(trainer: Trainer, *_: Any) -> None:
        if trainer.is_global_zero:
            folder.write_metrics(module.history)

    more: list[Callback] = [LambdaCallback(on_save_checkpoint=write_metrics)]
    if settings["trainer"]["enable_progress_bar"]:
        more.append(ShowProgress())
    module.trainer = make_trainer(settings["trainer"], module, [*callbacks, *more])
    return module.trainer


def _fit(
    trainer: Trainer,
    module: ToolModule[Any],
    checkpoints: Checkpoints,
    folder: RunFolder,
    settings: Json,
) -> Metrics:
    """Train to the end from wherever the run stands, and return the untrained baseline."""
    _plan_length(trainer, module, checkpoints, settings)
    # Rank 0 decides, so that a rank which cannot see the folder fails and does not start over.
    resumed = checkpoints.last_path if checkpoints.last_path.is_file() else None
    resumed = trainer.strategy.broadcast(resumed)
    untrained = _untrained_metrics(trainer, module, folder, bool(resumed))
    check_gate_names(settings["gates"], untrained)
    if resumed:
        stored = read_checkpoint(resumed, mmap=True)
        module.on_load_checkpoint(stored)
        checkpoints.load_state_dict(stored["callbacks"][checkpoints.state_key])
        if trainer.is_global_zero:
            print(f"Resuming from step {stored['global_step']}.", file=sys.stderr)
        del stored  # its mapping would keep the file's space taken after the next save
    if not checkpoints.finished:
        trainer.fit(module, datamodule=module.data, ckpt_path=resumed, weights_only=True)
    return untrained


def _plan_length(
    trainer: Trainer, module: ToolModule[Any], checkpoints: Checkpoints, settings: Json
) -> None:
    steps = module.data.steps_per_epoch()
    if trainer.max_epochs == -1 and trainer.max_steps == -1:
        trainer.fit_loop.max_epochs = max(module.default_epochs(steps), trainer.min_epochs or 0)
    limits = (trainer.max_steps, steps * (trainer.max_epochs or -1))
    interval = trainer.val_check_interval
    between = interval if isinstance(interval, int) else steps * float(interval)
    if between > steps:  # Lightning counts across epochs only without this
        trainer.check_val_every_n_epoch = None
    validations = min(limit for limit in limits if limit > 0) / between
    validations /= trainer.check_val_every_n_epoch or 1
    patience = settings["early_stopping"]["patience"]
    # Much is gained as the rate decays, so a plateau has to last to count as one.
    checkpoints.patience = max(3, round(0.4 * validations)) if patience == "auto" else patience


def _untrained_metrics(
    trainer: Trainer, module: ToolModule[Any], folder: RunFolder, resumed: bool
) -> Metrics:
    """Measured before training, so that a fault in evaluation shows early, and only once."""
    if trainer.strategy.broadcast(resumed and folder.untrained.is_file()):
        return {name: Estimate(*parts) for name, parts in read_json(folder.untrained).items()}
    metrics = module.untrained_metrics(compared_split(module))
    if trainer.is_global_zero:
        write_json(folder.untrained, metrics)
    return metrics


def _training_facts(
    trainer: Trainer, module: ToolModule[Any], checkpoints: Checkpoints, settings: Json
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
        "device": describe_device(trainer.strategy.root_device),
        "ranks": trainer.world_size,
    }


def _publish(
    module: ToolModule[Any], results: Results, record: Json, folder: RunFolder, settings: Json
) -> None:
    split = results.compared_on
    rows = results.splits[split].rows
    details = module.details(rows, split)
    write_report(folder.report, record, details, module.history)
    if (scores := module.row_scores(rows, split)) is not None:
        with replacing(folder.row_scores) as scratch, scratch.open("wb") as file:
            np.save(file, scores.astype(np.float64))
    write_json(folder.record, record)
    print_results(record)
    print(f"Report: {folder.report}")
    log_results(module.trainer.loggers, record, details)
    enforce_gates(settings["gates"], record["metrics"]["val"])
    if settings["export"]:
        export(module, results.splits["val"], record, folder.artifact)
        print(f"Artifact: {folder.artifact}")
        log_artifact(module.trainer.loggers, folder.artifact)
