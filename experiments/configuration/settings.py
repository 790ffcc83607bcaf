"""A run's settings as plain data, checked before anything heavy is imported."""

from importlib import import_module
from typing import Any

from omegaconf import DictConfig, OmegaConf

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError

from ..run.gates import parse_gates

# Lightning's variants of DDP are all the same here, as no parameter needs finding.
STRATEGIES = ("auto", "ddp", "fsdp", "ddp_spawn", "ddp_find_unused_parameters_true")


def resolved(config: DictConfig) -> Json:
    settings: Any = OmegaConf.to_container(config, resolve=True)
    return dict(settings)


def check_training(settings: Json) -> None:
    if settings["data"]["train"] is None:
        raise InputError(f"tool={settings['job']} needs data.train=FILE")
    checks.integer(settings["seed"], "seed", 0, 2**32 - 1)
    checks.integer(settings["batch_size"], "batch_size")
    checks.text(settings["output_dir"], "output_dir")
    for name in ("export", "cuda_graphs"):
        checks.boolean(settings[name], name)
    if settings["freeze_foundation"] is not None:
        checks.boolean(settings["freeze_foundation"], "freeze_foundation")
    for name, value in settings["optimizer"].items():
        if value is not None and name != "schedule":
            checks.number(value, f"optimizer.{name}", minimum=0)
    trainer = settings["trainer"]
    checks.integer(trainer["num_nodes"], "trainer.num_nodes")
    checks.boolean(trainer["enable_progress_bar"], "trainer.enable_progress_bar")
    for name in ("max_epochs", "min_epochs", "log_every_n_steps", "check_val_every_n_epoch"):
        if trainer[name] is not None:
            checks.integer(trainer[name], f"trainer.{name}", minimum=int(name != "min_epochs"))
    checks.choice(trainer["strategy"], "trainer.strategy", STRATEGIES)
    interval = trainer["val_check_interval"]
    if isinstance(interval, int):
        checks.integer(interval, "trainer.val_check_interval")
    elif interval is not None:
        checks.number(interval, "trainer.val_check_interval, as a share of an epoch,", 1e-9, 1)
    if trainer["max_steps"] not in (-1, None):
        checks.integer(trainer["max_steps"], "trainer.max_steps")
    if settings["early_stopping"]["patience"] not in ("auto", None):
        checks.integer(settings["early_stopping"]["patience"], "early_stopping.patience")
    if settings["workspace_ablation"] and settings["export"]:
        raise InputError("an artifact always uses its workspace: add export=false")
    parse_gates(settings["gates"])


def target_of(section: Json, name: str) -> tuple[Any, Json]:
    """The class that a section of the user's own configuration names, and its other settings.

    Unlike Hydra's `instantiate`, this lets our errors through as they are.
    """
    options = dict(section)
    path = checks.identifier(options.pop("_target_", None), f"{name}._target_")
    return imported(path, f"{name}._target_"), options


def imported(path: str, field: str) -> Any:
    module, _, attribute = path.rpartition(".")
    try:
        return getattr(import_module(module), attribute)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"{field} {path} cannot be imported: {error}") from error


def build(section: Json, name: str, *arguments: Any) -> Any:
    kind, options = target_of(section, name)
    try:
        return kind(*arguments, **options)
    except TypeError as error:
        if "unexpected keyword argument" not in str(error):
            raise
        raise InputError(f"{name} has no setting {str(error).split('argument ')[1]}") from None
