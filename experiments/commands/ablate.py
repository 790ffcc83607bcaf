"""`tensorcode ablate`: train the full model and each arm on the same seeds, and compare them."""

import copy
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf, open_dict

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.files import blaming

from ..configuration.invocation import Invocation, quoted
from ..configuration.settings import Settings, resolved
from ..reports.ablation import STUDY, write_ablation_report
from ..reports.comparison import FULL, study_of
from ..run.folder import RunFolder
from .sweep import require_success, run_jobs


def run(invocation: Invocation) -> None:
    if any(override.startswith("seed=") for override in invocation.overrides):
        raise InputError("an ablation trains several seeds: set seeds=[1,2,3] in place of seed")
    config = invocation.compose()
    if not config.arms:
        invocation = replace(invocation, overrides=[*invocation.overrides, "ablation=workspace"])
        config = invocation.compose()
    settings = resolved(config)
    seeds, arms = _checked_seeds(settings["seeds"]), _checked_arms(config, settings["arms"])
    folder = _checked_folder(settings["output_dir"])
    names = ",".join(map(quoted, [FULL, *arms]))
    grid = [f"seed=choice({','.join(map(str, seeds))})", f"+arm={names}"]
    outcomes = run_jobs(replace(invocation, overrides=[*invocation.overrides, *grid]), _as_arm)
    if any(job.record and job.varied["arm"] == FULL for job in outcomes):
        write_ablation_report(folder, study_of(outcomes, arms))
    require_success(outcomes)


def _checked_seeds(seeds: object) -> list[int]:
    listed = checks.items(seeds, "seeds", minimum=1)
    if len({checks.integer(seed, "each of seeds", 0, 2**32 - 1) for seed in listed}) < len(listed):
        raise InputError("seeds holds a seed twice, which would count one run as two")
    return listed


def _checked_arms(config: DictConfig, arms: object) -> dict[str, Json]:
    """A fault in any arm shows before the first is trained."""
    checked = checks.fields(arms, "arms")
    for name in [FULL, *checked]:
        if FULL in checked or not re.fullmatch(r"\w+", str(name), re.ASCII):
            raise InputError(f"arms are named with letters, digits and _, and none is {FULL!r}")
        trial = copy.deepcopy(config)
        with open_dict(trial), blaming(f"arm {name}"):
            trial.arm = name
            _as_arm(trial)
            Settings.of(trial).require_trainable()
            if (trial.data.test is None) != (config.data.test is None):
                raise InputError("it has to be judged on the same split as the full model")
    return checked


def _checked_folder(output_dir: str) -> Path:
    folder = RunFolder(output_dir)
    if folder.config.exists() or (folder.report.exists() and not (folder.path / STUDY).exists()):
        raise InputError(f"{folder.path} holds another report; choose another output_dir")
    return folder.path


def _as_arm(config: DictConfig) -> None:
    """Turn the study's settings into those of `tensorcode train` for the job's arm."""
    arms: Any = OmegaConf.to_container(config.arms)
    changes = checks.fields(arms.get(config.arm, {}), "an arm")
    if fixed := changes.keys() & {"seed", "output_dir"}:
        raise InputError(f"an arm cannot set {fixed.pop()}")
    with open_dict(config):
        del config["arm"], config["arms"], config["seeds"]
        config.gates = {}  # an arm is there to be measured, however badly it does
        _change(config, changes)


def _change(section: DictConfig, changes: Json, place: str = "") -> None:
    names = list(map(str, section))
    for name, value in changes.items():
        if name not in names:
            raise checks.unknown_names("settings", [place + name], [place + key for key in names])
        inner = section._get_node(name)
        if isinstance(value, dict) and isinstance(inner, DictConfig) and len(inner):
            _change(inner, value, f"{place}{name}.")
        else:
            section[name] = value
