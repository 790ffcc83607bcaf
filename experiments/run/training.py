"""One path through a run: check, load, fit, evaluate, export."""

import math
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict
from typing import Any

import numpy as np
from lightning.pytorch import Callback, Trainer, seed_everything
from lightning.pytorch.callbacks import LambdaCallback

from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.files import read_json, replacing, write_json
from tensorcode.lightning.base import AnyModule
from tensorcode.lightning.callbacks.checkpoints import Checkpoints
from tensorcode.lightning.callbacks.progress import ShowProgress
from tensorcode.lightning.contract import Start, ToolData
from tensorcode.lightning.fitting.checkpoint_files import read_checkpoint
from tensorcode.lightning.fitting.checkpoint_format import our_part
from tensorcode.lightning.metrics import Estimate, Metrics

from ..configuration.settings import Settings
from ..configuration.targets import build, target_of
from ..processes.hardware import describe_device, prepare_process
from ..processes.placement import is_leader
from ..reports.page import write_report
from ..reports.table import print_results
from .continuing import Earlier, compared_with_start, refuse_worse
from .data import data_for, tell_reading
from .export import export
from .folder import RunFolder, run_identity
from .gates import check_gate_names, enforce_gates
from .provenance import contents, pinned, provenance, start_of
from .results import Results, compared_split
from .tracking import log_artifact, log_results, tracked
from .trainer import (
    describe_strategy,
    make_trainer,
    process_group,
    quieten_lightning,
    seconds_allowed,
)


def train(settings: Settings, *callbacks: Callback, folds: Json | None = None) -> Json | None:
    """Run, or go on with, the job that the settings describe. Rank 0 returns its record."""
    prepare_process()
    quieten_lightning()
    folder, leads = RunFolder(settings.output_dir), is_leader()
    module_class, _ = target_of(settings.module, "module")
    start = module_class.completed(start_of(settings))
    earlier = Earlier.of(start)
    data = data_for(settings, earlier.extras)
    if folder.began_under_0_2():
        data.read_as_in_0_2()
    data.load_records()
    told = tell_reading(data) if leads else []
    start = start if data.as_in_0_2 else earlier.weighed(start, settings, data)
    if settings.trainer.fast_dev_run:
        _try_out(_module(settings, start, data, earlier), data, settings, callbacks)
        return None
    origin = provenance(start)
    identity = run_identity(settings.plain, contents(start, data), data.as_in_0_2)
    with ExitStack() as held:
        if leads:
            held.enter_context(folder.held(identity))
        if folder.artifact.exists():
            folder.require_whole_artifact()
        if finished := folder.finished_record(settings.export):
            return _already_finished(finished, folder, settings) if leads else None

        module, limit = _module(settings, start, data, earlier), seconds_allowed(settings)
        checkpoints = Checkpoints(
            folder.checkpoints, **asdict(settings.checkpoint), max_seconds=limit
        )
        trainer = _trainer(settings, module, folder, [checkpoints, *callbacks])
        with process_group(trainer, module):
            module.to(trainer.strategy.root_device).use(data)
            if leads:
                tell_reading(data, told)
                run_id = folder.claim(pinned(settings, origin), identity)
                trainer.loggers = [
                    *held.enter_context(tracked(settings, folder, run_id)),
                    *trainer.loggers,
                ]
            untrained = _fit(trainer, module, checkpoints, folder, settings)
        if not leads:
            return None

        module.to(trainer.strategy.root_device)
        if module.takes_steps:
            module.load_trained(read_checkpoint(checkpoints.best_path))
        module.kept_step = checkpoints.best_step
        module.eval().finish()
        if earlier.is_continued(start, settings.job):
            results = Results.of(module)
            origin["against_start"] = compared_with_start(module, results, settings)
        else:
            results = Results.of(module, untrained)
        record = results.record(module, settings.job) | origin
        record |= {"folds": folds} if folds else {}
        record["training"] = _training_facts(trainer, module, checkpoints, settings)
        record |= {"gates": settings.gates, "usage": module.usage()}
        _publish(module, results, record, folder, settings)
    return record


def _module(settings: Settings, start: Start, data: ToolData, earlier: Earlier) -> AnyModule:
    seed_everything(settings.seed, verbose=False)
    module_class, _ = target_of(settings.module, "module")
    if not module_class.guards_against_forgetting:
        start.refuse_forgetting()
    tool = module_class.build_tool(start, data)
    tool.extras |= earlier.extras_after(settings.job, data)
    if unused := start.prompts.keys() - tool.prompts.given.keys():
        raise InputError(f"tool={settings.job} has no use for prompts.{unused.pop()}")
    tool.extras |= {"job": settings.job, "columns": data.column_mapping()}
    module: AnyModule = build(settings.module, "module", tool)
    return module


def _try_out(
    module: AnyModule, data: Any, settings: Settings, callbacks: Sequence[Callback]
) -> None:
    trainer = make_trainer(settings, module, callbacks)
    with process_group(trainer, module):
        trainer.fit(module, datamodule=data)
    if trainer.is_global_zero:
        print(f"trainer.fast_dev_run passed {trainer.global_step} step(s). Nothing was saved.")


def _already_finished(record: Json, folder: RunFolder, settings: Settings) -> Json:
    asked = settings.plain.get("abstain", {}).get("precision")
    if asked is not None and asked != (record.get("abstention", {}).get("precision") or 0):
        done = folder.artifact if settings.export else folder.record
        raise InputError(
            f"this run has finished with another abstain.precision. Delete {done}, and the same "
            "command fits the new threshold; or choose another output_dir."
        )
    print_results(record)
    artifact = f" Artifact: {folder.artifact}" if settings.export else ""
    print(f"This run has already finished.{artifact}")
    _require_good(record, settings)
    return record


def _require_good(record: Json, settings: Settings) -> None:
    enforce_gates(settings.gates, record, "val", "Nothing was exported; the checkpoints are kept.")
    if settings.export:
        refuse_worse(record, settings)


def _trainer(
    settings: Settings, module: AnyModule, folder: RunFolder, callbacks: Sequence[Callback]
) -> Trainer:
    def write_metrics(trainer: Trainer, *_: Any) -> None:
        if trainer.is_global_zero:
            folder.write_metrics(module.history.rows)

    more: list[Callback] = [LambdaCallback(on_save_checkpoint=write_metrics)]
    if settings.trainer.enable_progress_bar:
        more.append(ShowProgress())
    module.trainer = make_trainer(settings, module, [*callbacks, *more])
    return module.trainer


def _fit(
    trainer: Trainer,
    module: AnyModule,
    checkpoints: Checkpoints,
    folder: RunFolder,
    settings: Settings,
) -> Metrics:
    """Train to the end from wherever the run stands, and return the untrained baseline."""
    _plan_length(trainer, module, checkpoints, settings)
    # Rank 0 decides, so that a rank which cannot see the folder fails and does not start over.
    resumed = checkpoints.last_path if checkpoints.last_path.is_file() else None
    resumed = trainer.strategy.broadcast(resumed)
    untrained = _untrained_metrics(trainer, module, folder, bool(resumed))
    # These two depend on a threshold, which is fitted at the end.
    check_gate_names(settings.gates, [*untrained, "coverage", "precision"])
    module.history.start_clock()
    module.prepare_fit()
    module.history.stop_clock()
    if not module.takes_steps:
        checkpoints.keep_start(trainer, module)
    if resumed:
        stored = read_checkpoint(resumed, mmap=True)
        module.history.restore(our_part(stored))
        checkpoints.load_state_dict(stored["callbacks"][checkpoints.state_key])
        if trainer.is_global_zero:
            print(f"Resuming from step {stored['global_step']}.", file=sys.stderr)
        del stored  # its mapping would keep the file's space taken after the next save
    if not checkpoints.finished:
        trainer.fit(module, datamodule=module.data, ckpt_path=resumed, weights_only=True)
    return untrained


def _plan_length(
    trainer: Trainer, module: AnyModule, checkpoints: Checkpoints, settings: Settings
) -> None:
    batches, window = module.data.steps_per_epoch(), trainer.accumulate_grad_batches
    steps, patience = math.ceil(batches / window), settings.early_stopping.patience
    if trainer.max_epochs == -1 and trainer.max_steps == -1:
        epochs = max(module.default_epochs(steps), trainer.min_epochs or 0)
        trainer.fit_loop.max_epochs = epochs
        if trainer.check_val_every_n_epoch == 1 and trainer.val_check_interval == 1.0:
            trainer.check_val_every_n_epoch = module.plan_epochs(epochs)
        patience = 1 if patience == "auto" and module.starts_fitted else patience
    limits = (trainer.max_steps, steps * (trainer.max_epochs or -1))
    interval = trainer.val_check_interval
    between = interval if isinstance(interval, int) else batches * float(interval)
    if between > batches:  # Lightning counts across epochs only without this
        trainer.check_val_every_n_epoch = None
    validations = min(limit for limit in limits if limit > 0) * window / between
    validations /= trainer.check_val_every_n_epoch or 1
    # Much is gained as the rate decays, so a plateau has to last to count as one.
    checkpoints.patience = (
        max(3, round(0.4 * validations)) if isinstance(patience, str) else patience
    )


def _untrained_metrics(
    trainer: Trainer, module: AnyModule, folder: RunFolder, resumed: bool
) -> Metrics:
    """Measured before training, so that a fault in evaluation shows early, and only once."""
    if trainer.strategy.broadcast(resumed and folder.untrained.is_file()):
        return {name: Estimate(*parts) for name, parts in read_json(folder.untrained).items()}
    metrics = module.untrained_metrics(compared_split(module))
    if trainer.is_global_zero:
        write_json(folder.untrained, metrics)
    return metrics


def _training_facts(
    trainer: Trainer, module: AnyModule, checkpoints: Checkpoints, settings: Settings
) -> Json:
    return {
        "steps": checkpoints.validated_step,
        "examples": module.history.examples,
        "seconds": module.history.seconds,
        "best_step": checkpoints.best_step,
        "batch_size": settings.batch_size * trainer.accumulate_grad_batches,
        "seed": settings.seed,
        "optimizer": asdict(module.optimization) | {"clip": module.clip_limit()},
        "precision": str(trainer.precision),
        "device": describe_device(trainer.strategy.root_device),
        "ranks": trainer.world_size,
        "strategy": describe_strategy(trainer.strategy),
    }


def _publish(
    module: AnyModule, results: Results, record: Json, folder: RunFolder, settings: Settings
) -> None:
    split = results.compared_on
    rows = results.splits[split].rows
    details = module.details(rows, split)
    write_report(folder.report, record, details, module.history.rows)
    if (scores := module.row_scores(rows, split)) is not None:
        with replacing(folder.row_scores) as scratch, scratch.open("wb") as file:
            np.save(file, scores[~np.isnan(scores)].astype(np.float64))
    write_json(folder.record, record)
    print_results(record)
    print(f"Report: {folder.report}")
    log_results(module.trainer.loggers, record, details)
    _require_good(record, settings)
    if settings.export:
        export(module, results.splits["val"], record, folder.artifact)
        print(f"Artifact: {folder.artifact}")
        log_artifact(module.trainer.loggers, folder.artifact)
