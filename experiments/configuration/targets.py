"""Sections of the user's own configuration that name a class as `_target_`."""

from importlib import import_module
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import instantiate

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError

from .stored_config import as_literals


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


def instantiated(section: Any, name: str) -> Any:
    """A callback, plugin, profiler or strategy, whose arguments may be targets themselves."""
    target_of(checks.fields(section, name), name)
    try:
        return instantiate(as_literals(section), _convert_="all")
    except InstantiationException as error:
        raise InputError(f"{name}: {error.__cause__ or error}") from None
