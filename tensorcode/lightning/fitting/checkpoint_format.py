"""Our part of a Lightning checkpoint, and the step from its first format to the present one."""

import copy
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.text.prompts import Prompts
from tensorcode.tools.base import PretrainedModule
from tensorcode.tools.loading import tool_class

VERSION = 2


def our_part(checkpoint: Json) -> Json:
    part: Json = checkpoint.get("tensorcode", {})
    if part.get("format_version") not in (1, VERSION):
        raise InputError("the checkpoint was not written by this or an earlier tensorcode")
    return part


def describe_tool(tool: PretrainedModule) -> Json:
    """All but the weights."""
    return {
        "identity": tool.identity(),
        "config": tool.stored_configuration(),
        "extras": checks.plain(tool.extras),
        "prompts": tool.prompts.given,
        "assets": tool.assets(),
    }


def rebuilt_tool(stored: Json, expected: type[PretrainedModule]) -> PretrainedModule:
    identity = stored["identity"]
    kind = expected if identity == expected.identity() else tool_class(identity)
    tool: PretrainedModule = kind.from_stored(stored["config"], stored["assets"])
    tool.extras, tool.prompts = stored["extras"], Prompts(stored["prompts"])
    tool.after_load()
    return tool


def require_same_meaning(stored: Json, tool: PretrainedModule) -> None:
    """Tensors of the right shape would load under other words or labels, and mean nothing."""
    for part, own, name in (
        ("config", tool.config, "vocabulary"),
        ("extras", tool.extras, "labels"),
    ):
        if stored[part].get(name) != own.get(name):
            raise InputError(f"the checkpoint's tool and this one differ in their {name}")


def plain_options(options: Json) -> Json:
    """Those that a checkpoint can hold without pickled objects."""
    kept = {}
    for name, value in options.items():
        with suppress(InputError):
            kept[name] = checks.plain(value)
    return kept


def migrate_training_state(checkpoint: Json, rate_share: Callable[[int], float]) -> None:
    """Format 1 counted its steps as manual ones and had no scheduler."""
    loop: Any = checkpoint["loops"]["fit_loop"]
    counted = loop["epoch_loop.manual_optimization.optim_step_progress"]
    loop["epoch_loop.automatic_optimization.optim_progress"]["optimizer"]["step"] = copy.deepcopy(
        counted
    )
    step = checkpoint["global_step"]
    checkpoint["lr_schedulers"] = [{"last_epoch": step, "lr_lambdas": []}]
    for group in checkpoint["optimizer_states"][0]["param_groups"]:
        peak = group.pop("peak_lr")
        group.update(initial_lr=peak, lr=peak * rate_share(step), capturable=False)
