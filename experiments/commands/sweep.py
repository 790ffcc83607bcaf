"""`tensorcode train -m`: Hydra's multirun, with a folder a job and a table at the end."""

import gc
import math
import re
import sys
import tempfile
import traceback
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import yaml
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig

from tensorcode.checks import Json
from tensorcode.errors import InputError, RunError, TensorCodeError
from tensorcode.files import fingerprint, read_json, write_json, write_text
from tensorcode.lightning.evaluation.higher_is_better import oriented

from ..configuration.invocation import Invocation
from ..configuration.settings import Settings
from ..configuration.stored_config import literal
from ..processes.failures import explanation
from ..processes.placement import is_rank, scheduled_task
from ..reports.table import print_table
from ..run.folder import RunFolder
from .train import launch

_LONGEST_NAME = 100


@dataclass
class Outcome:
    varied: dict[str, str]
    folder: str
    state: str = "failed"  # or finished, or skipped
    error: str = ""
    record: Json = field(default_factory=dict)

    def result(self, split: str) -> float:
        """The main metric, or NaN."""
        metrics = self.record.get("metrics", {})
        return float(metrics[split][self.record["main_metric"]]) if split in metrics else math.nan

    @property
    def merit(self) -> float:
        """The validation result, signed so that more is better."""
        return oriented(self.record["main_metric"], self.result("val"))


@dataclass(frozen=True)
class _Job:
    """Hydra's task function. A launcher may pickle it and call it on another machine."""

    invocation: Invocation
    adjust: Callable[[DictConfig], None] | None
    outcomes: Path
    import_path: list[str]

    def __call__(self, config: DictConfig) -> float | None:
        """What a sweeper such as Optuna optimises; None if the job failed."""
        hydra, task = HydraConfig.get(), scheduled_task()
        sys.path += [entry for entry in self.import_path if entry not in sys.path]
        varied = _varied(hydra.overrides.task, self.invocation.overrides)
        outcome = Outcome(varied, str(Path(config.output_dir) / folder_name(varied)))
        print(f"\nJob {hydra.job.num + 1}: {outcome.folder}", flush=True)
        try:
            self._train(config, outcome)
        except Exception as error:
            outcome.error = explanation(error) or traceback.format_exc()
            print(f"This job failed: {outcome.error}", file=sys.stderr)
        gc.collect()  # the next job needs the memory of this one's model
        if task.node == task.on_node == 0:
            write_json(self.outcomes / f"{hydra.job.num:06d}.json", asdict(outcome))
        if not outcome.record:
            return None
        # The sweeper seeks the best result whichever direction it was given.
        return outcome.merit * (-1 if "minimize" in str(hydra.sweeper.get("direction")) else 1)

    def _train(self, config: DictConfig, outcome: Outcome) -> None:
        config.output_dir = literal(outcome.folder)
        if self.adjust:
            self.adjust(config)
        settings, folder = Settings.of(self.invocation.checked(config)), RunFolder(outcome.folder)
        if settings.logger.get("group", "") is None:
            settings.logger["group"] = settings.plain["logger"]["group"] = (
                folder.path.resolve().parent.name
            )
        earlier = folder.finished_record(settings.export)
        launch(settings)  # this also refuses a finished job whose settings or data have changed
        outcome.record = folder.finished_record(settings.export) or {}
        outcome.state = "skipped" if earlier else "finished"


def _varied(of_job: Sequence[str], of_sweep: Sequence[str]) -> dict[str, str]:
    parse = OverridesParser.create().parse_overrides
    given = {one.key_or_group: one for one in parse(list(of_sweep))}  # the last of each counts
    fixed = {key for key, one in given.items() if not one.is_sweep_override()}
    return {
        one.key_or_group: one.get_value_element_as_str().strip("'\"")
        for one in parse(list(of_job))
        if one.key_or_group not in fixed
    }


def folder_name(varied: dict[str, str]) -> str:
    """Such as `seed-1_optimizer.lr-0.001`. A name that had to be changed ends in a hash."""
    name = "_".join(f"{key}-{value}" for key, value in varied.items()) or "job"
    safe = re.sub(r"[^A-Za-z0-9_.-]+", "_", name)[-_LONGEST_NAME:].lstrip("._-")
    return name if safe == name else f"{safe}-{fingerprint(varied)[:8]}"


def run_jobs(
    invocation: Invocation, adjust: Callable[[DictConfig], None] | None = None
) -> list[Outcome]:
    """Every job of the sweep, whether or not others fail. `adjust` edits a job's settings."""
    if is_rank() or scheduled_task().tasks > 1:
        raise InputError(
            "each process would run all the jobs. Start the command once, without torchrun or "
            "srun, and set trainer.devices or hydra/launcher=submitit_slurm."
        )
    root = invocation.sweep_folder()
    root.mkdir(parents=True, exist_ok=True)
    # Outcomes come back as files, since not every sweeper returns them.
    with tempfile.TemporaryDirectory(prefix=".outcomes-", dir=root) as folder:
        try:
            invocation.multirun(_Job(invocation, adjust, Path(folder).resolve(), list(sys.path)))
        except TensorCodeError:
            raise
        except Exception as error:  # from whichever launcher and sweeper the user chose
            raise RunError(
                f"the sweep broke off: {error!s:.1000}\nThe same command goes on with it."
            ) from error
        return [Outcome(**read_json(path)) for path in sorted(Path(folder).glob("*.json"))]


def require_success(outcomes: Sequence[Outcome]) -> None:
    if failed := [outcome for outcome in outcomes if outcome.error]:
        causes = "".join(f"\n  {job.folder}: {job.error.strip()}" for job in failed)
        raise RunError(f"{len(failed)} of {len(outcomes)} jobs failed:{causes}")


def run(invocation: Invocation) -> None:
    if invocation.command != "train":
        raise InputError(f"-m sweeps `tensorcode train`, not `tensorcode {invocation.command}`")
    outcomes = run_jobs(invocation)
    print()
    print_table(["job", "state", "metric", "val", "test"], [_row(job) for job in outcomes])
    done = [job for job in outcomes if job.record]
    # Results of different tools or data cannot be ranked.
    if len({(job.record["main_metric"], job.record["data"]["val"]["sha256"]) for job in done}) == 1:
        best = max(done, key=lambda job: job.merit)
        print(f"Best on validation: {best.folder}")
        _state_best_value(invocation.sweep_folder() / "optimization_results.yaml", best)
    require_success(outcomes)


def _state_best_value(path: Path, best: Outcome) -> None:
    """Optuna was given each result with the sign that suited its direction."""
    if path.is_file():
        found, value = yaml.safe_load(path.read_bytes()), best.result("val")
        if abs(found.get("best_value", math.nan)) == abs(value):
            write_text(path, yaml.safe_dump(found | {"best_value": value}, sort_keys=False))


def _row(job: Outcome) -> list[str]:
    results = (job.result(split) for split in ("val", "test"))
    return [
        " ".join(f"{key}={value}" for key, value in job.varied.items()),
        job.state,
        job.record.get("main_metric", ""),
        *("" if math.isnan(value) else f"{value:.4g}" for value in results),
    ]
