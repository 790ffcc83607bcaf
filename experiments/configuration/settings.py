"""The commands' settings as structured configs, checked before anything heavy is imported."""

from dataclasses import dataclass, field, fields
from typing import Any, Self

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.text.prompts import Prompts

from ..exports.formats import require_possible
from ..run.gates import parse_gates
from .stored_config import as_literals

# Lightning's variants of DDP are all the same here, as no parameter needs finding.
STRATEGIES = ("auto", "fused", "ddp", "fsdp", "ddp_spawn", "ddp_find_unused_parameters_true")


def resolved(config: DictConfig) -> Json:
    settings: Any = OmegaConf.to_container(config, resolve=True)
    return dict(settings)


def _structured(kind: type, plain: Json) -> Any:
    def listed(schema: type, given: Json) -> Json:
        return {one.name: given[one.name] for one in fields(schema) if one.name in given}

    known = listed(kind, plain)
    known["trainer"] = listed(TrainerSettings, checks.fields(known["trainer"], "trainer"))
    try:
        return OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(kind), as_literals(known)))
    except OmegaConfBaseException as error:
        cause = str(error).split("\n")[0]
        raise InputError(f"{error.full_key} must be of another type: {cause:.200}") from None


@dataclass
class TrainerSettings:
    max_epochs: int | None
    min_epochs: int | None
    max_steps: int | None
    accelerator: str
    devices: Any  # a count, a list or "auto"
    num_nodes: int
    strategy: Any  # a name or a target
    precision: int | str
    val_check_interval: int | float | None
    check_val_every_n_epoch: int | None
    log_every_n_steps: int | None
    enable_progress_bar: bool
    accumulate_grad_batches: int = 1
    fast_dev_run: bool | int = False
    #: These and any other of Lightning's names.
    plain: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        counts = (
            "max_epochs num_nodes log_every_n_steps check_val_every_n_epoch accumulate_grad_batches"
        )
        for name in counts.split():
            if (count := getattr(self, name)) is not None:
                checks.integer(count, f"trainer.{name}")
        checks.integer(self.min_epochs or 0, "trainer.min_epochs", minimum=0)
        if self.max_steps not in (-1, None):
            checks.integer(self.max_steps, "trainer.max_steps")
        if not isinstance(self.strategy, dict):
            checks.choice(self.strategy, "trainer.strategy", STRATEGIES)
        if isinstance(interval := self.val_check_interval, int):
            checks.integer(interval, "trainer.val_check_interval")
        elif interval is not None:
            checks.number(interval, "trainer.val_check_interval, as a share of an epoch,", 1e-9, 1)


@dataclass
class CheckpointSettings:
    every_minutes: float
    every_steps: int | None


@dataclass
class EarlyStoppingSettings:
    patience: int | str | None

    def __post_init__(self) -> None:
        if self.patience not in ("auto", None):
            checks.integer(self.patience, "early_stopping.patience")


@dataclass
class Settings:
    """Those of `conf/train.yaml`. A class checks the section that names it as `_target_`."""

    job: str
    output_dir: str
    seed: int
    foundation: str | None
    foundation_revision: str | None
    freeze_foundation: bool | None
    init_from: str | None
    architecture: str
    model: dict[str, Any]
    prompts: dict[str, Any]
    batch_size: int
    optimizer: dict[str, Any]
    early_stopping: EarlyStoppingSettings
    checkpoint: CheckpointSettings
    gates: dict[str, Any]
    export: bool
    workspace_ablation: str | None
    cuda_graphs: bool
    trainer: TrainerSettings
    callbacks: dict[str, Any]
    logger: dict[str, Any]
    module: dict[str, Any]
    data: dict[str, Any]
    teacher: str | None = None
    allow_forgetting: bool | None = None
    export_format: str | None = None
    quantize: str | None = None
    #: Every setting as `config.yaml` holds it, with those that a tool or a user has added.
    plain: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, config: DictConfig | Json) -> Self:
        plain = resolved(config) if isinstance(config, DictConfig) else config
        typed: Self = _structured(cls, plain)
        for name in ("export", "cuda_graphs", "freeze_foundation"):
            if plain[name] is not None:  # OmegaConf would take 3 or "no", and the sections not
                checks.boolean(plain[name], name)
        typed.plain, typed.trainer.plain = plain, plain["trainer"]
        return typed

    def __post_init__(self) -> None:
        checks.integer(self.seed, "seed", 0, 2**32 - 1)
        checks.integer(self.batch_size, "batch_size")
        checks.text(self.output_dir, "output_dir")
        for name, value in self.optimizer.items():
            if value is not None and name != "schedule":
                checks.number(value, f"optimizer.{name}", minimum=0)
        Prompts(self.prompts)
        parse_gates(self.gates)

    @property
    def asks_for_steps(self) -> bool:
        """Whether anything is set that only optimiser steps would heed."""
        trainer, loss = self.trainer, self.plain.get("loss", {})
        lengths = trainer.max_epochs, trainer.min_epochs, trainer.max_steps not in (-1, None)
        of_loss = (value for name, value in loss.items() if name != "class_weights")
        return (
            any((*lengths, *of_loss, trainer.fast_dev_run, trainer.val_check_interval))
            or any((self.callbacks, self.workspace_ablation, trainer.plain.get("profiler")))
            or any(value is not None for value in self.optimizer.values())
        )

    def require_trainable(self) -> None:
        if self.data["train"] is None:
            raise InputError(f"tool={self.job} needs data.train=FILE")
        if self.export_format and self.export:
            require_possible(self.job, self.export_format, self.quantize)
        elif self.quantize and self.export:
            raise InputError("quantize needs export_format=onnx")
        if self.workspace_ablation and self.export:
            raise InputError("an artifact always uses its workspace: add export=false")
        if None not in (self.optimizer.get("clip"), self.trainer.plain.get("gradient_clip_val")):
            raise InputError("optimizer.clip and trainer.gradient_clip_val say the same; set one")


@dataclass(kw_only=True)
class ArtifactSettings(Settings):
    artifact: str


@dataclass(kw_only=True)
class PredictSettings(ArtifactSettings):
    input: Any  # a name, or a list of them
    output: str | None
    top_k: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.top_k is not None:
            checks.integer(self.top_k, "top_k")


@dataclass(kw_only=True)
class PushSettings(ArtifactSettings):
    repo_id: str
    private: bool | None
    revision: str | None
    commit_message: str


@dataclass(kw_only=True)
class CompareSettings(Settings):
    baseline: str
    candidate: str


@dataclass(kw_only=True)
class ReviewSettings(PredictSettings):
    count: int

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.integer(self.count, "count")
