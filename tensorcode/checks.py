"""Checks on values that come from outside. Each returns the value or names the field at fault."""

import difflib
import math
import reprlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from tensorcode.errors import InputError
from tensorcode.limits import MAX_NESTING, MAX_TEXT_CHARACTERS

Json = dict[str, Any]


def refusal(field: str, wanted: str, value: object) -> InputError:
    return InputError(f"{field} must be {wanted}, not {reprlib.repr(value)}")


def plain(value: Any, field: str = "value", _depth: int = 0) -> Any:
    """A deep copy as finite JSON data. Takes tuples, NumPy values, tensors and Hydra configs."""
    if value is None or type(value) in (str, bool, int):
        return value
    if isinstance(value, float):
        if not math.isfinite(value):
            raise refusal(field, "finite", value)
        return float(value)
    if _depth > MAX_NESTING:
        raise InputError(f"{field:.80} is nested more than {MAX_NESTING} levels deep")
    if isinstance(value, Mapping):
        if not all(isinstance(key, str) for key in value):
            raise refusal(f"the keys of {field}", "strings", list(value))
        return {str(key): plain(item, f"{field}.{key}", _depth + 1) for key, item in value.items()}
    if isinstance(value, str):
        return str(value)
    if hasattr(value, "tolist"):
        return plain(value.tolist(), field, _depth + 1)
    if isinstance(value, Sequence) and not isinstance(value, bytes | bytearray):
        return [item if type(item) is str else plain(item, field, _depth + 1) for item in value]
    raise refusal(field, "JSON data", value)


def _scalar(value: Any) -> Any:
    """NumPy numbers and zero-dimensional tensors as Python's own."""
    return value.item() if getattr(value, "ndim", None) == 0 else value


def text(value: object, field: str) -> str:
    if not isinstance(value, str) or not value or value.isspace():
        raise refusal(field, "text that is not blank", value)
    if len(value) > MAX_TEXT_CHARACTERS:
        raise InputError(f"{field} is over the limit of {MAX_TEXT_CHARACTERS:,} characters")
    return _encodable(value, field)


def is_encodable(value: str) -> bool:
    try:
        value.encode()
    except UnicodeEncodeError:
        return False
    return True


def _encodable(value: str, field: str) -> str:
    if not (value.isascii() or is_encodable(value)):
        raise InputError(f"{field} holds half of a Unicode surrogate pair")
    return value


def identifier(value: object, field: str) -> str:
    if not isinstance(value, str) or not value:
        raise refusal(field, "a nonempty string", value)
    return _encodable(value, field)


def boolean(value: object, field: str) -> bool:
    value = _scalar(value)
    if not isinstance(value, bool):
        raise refusal(field, "true or false", value)
    return value


def integer(value: object, field: str, minimum: int = 1, maximum: int | None = None) -> int:
    value = _scalar(value)
    if type(value) is not int or value < minimum or (maximum is not None and value > maximum):
        bounds = f"of at least {minimum}" if maximum is None else f"from {minimum} to {maximum:,}"
        raise refusal(field, f"an integer {bounds}", value)
    return value


def number(
    value: object, field: str, minimum: float = -math.inf, maximum: float = math.inf
) -> float:
    value = _scalar(value)
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < 1e308:
        raise refusal(field, "a finite number", value)
    if not minimum <= value <= maximum:
        raise refusal(field, f"a number from {minimum:g} to {maximum:g}", value)
    return float(value)


def choice(value: Any, field: str, options: Collection[Any]) -> Any:
    if not any(type(value) is type(option) and value == option for option in options):
        raise refusal(field, "one of " + ", ".join(map(repr, options)), value)
    return value


def items(value: Any, field: str, minimum: int = 0, maximum: int | None = None) -> list[Any]:
    """A list from any sequence but a string."""
    if type(value) is not list:
        if getattr(value, "ndim", 0):
            value = value.tolist()
        if not isinstance(value, Sequence) or isinstance(value, str | bytes):
            raise refusal(field, "a list", value)
    if len(value) < minimum:
        raise InputError(f"{field} must hold at least {minimum} item{'s' * (minimum > 1)}")
    if maximum is not None and len(value) > maximum:
        raise InputError(f"{field} holds {len(value):,} items; the limit is {maximum:,}")
    return list(value)


def texts(value: object, field: str, minimum: int = 1) -> list[str]:
    return [text(item, f"{field}[{i}]") for i, item in enumerate(items(value, field, minimum))]


def fields(
    value: object,
    field: str,
    required: Collection[str] = (),
    optional: Collection[str] | None = None,
) -> Json:
    """A mapping with the required keys and, unless `optional` is None, no unlisted ones."""
    if not isinstance(value, Mapping):
        raise refusal(field, "an object", value)
    if optional is not None:
        unknown = [key for key in value if key not in required and key not in optional]
        if unknown:
            raise unknown_names(f"{field} fields", unknown, [*required, *optional])
    for key in required:
        if key not in value:
            raise InputError(f"{field} lacks the field {key!r}")
    return dict(value)


def unknown_names(kind: str, names: Sequence[object], valid: Iterable[str]) -> InputError:
    valid = sorted(valid)
    closest = difflib.get_close_matches(str(names[0])[:80], valid, n=1)
    hint = f" (did you mean {closest[0]!r}?)" if closest else ""
    noun = "fields" if kind.endswith("fields") else "ones"
    return InputError(f"Unknown {kind}: {reprlib.repr(list(names))}{hint}; valid {noun}: {valid}")


def differences(before: Any, after: Any, field: str = "") -> list[str]:
    """Where two pieces of JSON data disagree, one line a field."""
    if isinstance(before, dict) and isinstance(after, dict):
        return [
            line
            for key in {**before, **after}
            for line in differences(before.get(key), after.get(key), f"{field}.{key}".lstrip("."))
        ]
    return [] if before == after else [f"{field}: {reprlib.repr(before)} → {reprlib.repr(after)}"]
