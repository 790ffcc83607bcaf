"""Bounds on metrics that a model must meet: on validation in `train`, and on test in `evaluate`."""

import math
from collections.abc import Collection, Mapping

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import RunError
from tensorcode.lightning.evaluation.higher_is_better import LOWER_IS_BETTER

# How far an interval may reach past a bound: for shares, and as a share of any other bound.
_SLACK, _RELATIVE_SLACK = 0.025, 0.1
_UNBOUNDED = ("loss", "rmse", "nll", "perplexity", "picked_outcome", "gain_over_random")
# Rows that all agree give most intervals no width, which on so few proves nothing.
_FEWEST_ROWS = 20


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


def enforce_gates(gates: object, record: Json, split: str, consequence: str = "") -> None:
    check_gate_names(gates, record["metrics"][split])
    findings = (_finding(record, split, *gate) for gate in parse_gates(gates).items())
    if missed := list(filter(None, findings)):
        raise RunError(f"{'; '.join(missed)}. {consequence}".strip())


def _finding(record: Json, split: str, name: str, bounds: Json) -> str | None:
    value, rows = record["metrics"][split][name], record["data"][split]["rows"]
    low, high = record["intervals"]["metrics"][split][name]
    least, most = bounds.get("min", -math.inf), bounds.get("max", math.inf)
    found = f"{'validation' if split == 'val' else split} {name} is {value:.4g}"
    asked = "its gate asks for " + " and ".join(f"{k} {bound:g}" for k, bound in bounds.items())
    if not least <= value <= most:
        return f"{found}, and {asked}"
    slack = _RELATIVE_SLACK * abs(value) if name in _UNBOUNDED else _SLACK
    if low < least - slack or high > most + slack or (low == high and rows < _FEWEST_ROWS):
        return (
            f"{found} and {asked}, but {rows:,} rows are too few to decide that (its interval is "
            f"{low:.3g} to {high:.3g}); give more in data.{split}"
        )
    return None
