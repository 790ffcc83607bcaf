"""Bounds on validation metrics that an export must meet."""

import math
from collections.abc import Collection, Mapping

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import RunError
from tensorcode.lightning.evaluation.higher_is_better import LOWER_IS_BETTER


def parse_gates(gates: object) -> dict[str, Json]:
    """Each as `{min, max}`. A bare number bounds its metric on the side where it gets worse."""
    parsed = {}
    for name, bounds in checks.fields(gates, "gates").items():
        if not isinstance(bounds, Mapping):
            bounds = {"max" if name in LOWER_IS_BETTER else "min": bounds}
        sides = checks.fields(bounds, f"gates.{name}", optional=("min", "max"))
        parsed[name] = {side: checks.number(v, f"gates.{name}") for side, v in sides.items()}
    return parsed


def check_gate_names(gates: object, metrics: Collection[str]) -> None:
    if unknown := [name for name in parse_gates(gates) if name not in metrics]:
        raise checks.unknown_names("metrics in gates", unknown, metrics)


def enforce_gates(gates: object, values: Mapping[str, float]) -> None:
    check_gate_names(gates, values)
    missed = [
        f"validation {name} is {values[name]:.4g}, and its gate asks for "
        + " and ".join(f"{side} {bound:g}" for side, bound in bounds.items())
        for name, bounds in parse_gates(gates).items()
        if not bounds.get("min", -math.inf) <= values[name] <= bounds.get("max", math.inf)
    ]
    if missed:
        raise RunError(f"{'; '.join(missed)}. Nothing was exported; the checkpoints are kept.")
