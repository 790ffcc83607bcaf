"""What the verifier and the retrieval encoder share."""

from typing import Any, TypeVar

from torch import nn

from tensorcode import checks
from tensorcode.artifacts.weights import is_loading
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.limits import MAX_TOKENS
from tensorcode.networks.backbones.foundation import Foundation, max_positions, sped_up


def owned_model(source: Foundation, auto_class: str, **overrides: Any) -> Any:
    """A pretrained model to keep, which spares building a second one to copy it into."""
    return sped_up(source.load_model(auto_class, **overrides))


Part = TypeVar("Part", bound=nn.Module)


def owned(part: Part | None, name: str) -> Part:
    if part is None:
        raise InputError(f"this tool has no {name}; train one, or load an artifact that has one")
    return part


def provenance(foundation: object) -> Json:
    """Where a part's weights came from, as receipts state it."""
    if foundation is None:
        return {"initialization": "configured_weights"}
    return checks.fields(foundation, "the foundation's provenance")


def usual_token_limit(model: Any, usual: int) -> int:
    # A model that knows only relative positions has no table to run past.
    bounded = getattr(model.config, "position_biased_input", True)
    return min(usual, (bounded and max_positions(model)) or usual)


def checked_token_limit(value: object, field: str, model: Any) -> int:
    """A limit past the model's positions is refused, unless an artifact already holds it."""
    wanted = checks.integer(value, field, maximum=MAX_TOKENS)
    limit = usual_token_limit(model, wanted)
    if limit < wanted and not is_loading():
        raise InputError(f"{field} is over the model's {limit} positions")
    return limit
