"""`--config FILE`: a run's `config.yaml` as the experiment to repeat."""

import re
from pathlib import Path
from typing import Any

import yaml

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.files import blaming


def read_config(path: Path) -> Json:
    with blaming(path):
        try:
            stored = checks.plain(yaml.safe_load(path.read_bytes()), "the file")
        except yaml.YAMLError as error:
            raise InputError(f"this is not YAML: {error}") from None
        config = checks.fields(stored, "a run's config.yaml", ("job", "module", "data"))
        if not re.fullmatch(r"\w+", str(config["job"])):
            raise checks.refusal("job", "the name of a tool", config["job"])
        return config


def literal(text: str) -> str:
    """Text that OmegaConf does not interpolate."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def as_literals(value: Any) -> Any:
    """Resolved settings, made safe to hand to OmegaConf again."""
    return overlay(value, None, {})


def overlay(stored: Any, defaults: Any, whole: Json) -> Any:
    """The stored settings without those that only repeat another, as `data.seed` does `seed`.

    The defaults' links then stay in force, so that a new `seed` reaches all of its users.
    """
    if isinstance(stored, list):
        return [overlay(item, None, whole) for item in stored]
    if not isinstance(stored, dict):
        return literal(stored) if isinstance(stored, str) else stored
    defaults = defaults if isinstance(defaults, dict) else {}
    return {
        name: overlay(value, defaults.get(name), whole)
        for name, value in stored.items()
        if not _repeats(value, defaults.get(name), whole)
    }


def _repeats(value: object, default: object, whole: Any) -> bool:
    link = re.fullmatch(r"\$\{([\w.]+)\}", str(default))
    for name in link[1].split(".") if link else ():
        whole = whole.get(name) if isinstance(whole, dict) else None
    return bool(link) and whole == value
