"""JSON that keeps tuples, tensors and numeric keys, for experiences and checkpoints."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from tensorcode import checks
from tensorcode.errors import InputError
from tensorcode.limits import MAX_NESTING

_DTYPE_NAMES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64"
_DTYPES = {name: getattr(torch, name) for name in _DTYPE_NAMES.split()}
_SCALARS = (type(None), bool, int, float, str)
# A level of a value takes up to three levels of JSON, and the file around it some more.
_MAX_DEPTH = MAX_NESTING // 4


def snapshot(value: Any, field: str, _depth: int = 0) -> Any:
    """A copy that later edits cannot reach, and that `encode` accepts."""
    if _depth > _MAX_DEPTH:
        raise InputError(f"{field:.80} is nested more than {_MAX_DEPTH} levels deep")
    if isinstance(value, Tensor):
        checks.choice(str(value.dtype).removeprefix("torch."), f"the dtype of {field}", _DTYPES)
        if not value.isfinite().all():
            raise InputError(f"{field} must be finite")
        return value.detach().to("cpu", copy=True)
    if isinstance(value, Mapping):
        return {
            checks.plain(key, field): snapshot(item, f"{field}.{key}", _depth + 1)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        items = [snapshot(item, field, _depth + 1) for item in value]
        return tuple(items) if isinstance(value, tuple) else items
    return checks.plain(value, field)


def encode(value: Any) -> Any:
    if isinstance(value, Tensor):
        dtype, data = str(value.dtype).removeprefix("torch."), encode(value.tolist())
        return {"type": "tensor", "dtype": dtype, "shape": list(value.shape), "data": data}
    if isinstance(value, dict):
        return {"type": "dict", "items": [[encode(key), encode(v)] for key, v in value.items()]}
    if isinstance(value, list | tuple):
        kind = "tuple" if isinstance(value, tuple) else "list"
        return {"type": kind, "items": [v if type(v) in _SCALARS else encode(v) for v in value]}
    return value


def decode(stored: Any) -> Any:
    if type(stored) in _SCALARS:
        return stored
    stored = checks.fields(stored, "an encoded value", ["type"])
    kind = checks.choice(stored["type"], "an encoded type", ("list", "tuple", "dict", "tensor"))
    if kind == "tensor":
        return _decode_tensor(checks.fields(stored, "a tensor", ("dtype", "shape", "data")))
    items = checks.items(stored.get("items"), f"the items of a {kind}")
    if kind == "dict":
        pairs = [checks.items(pair, "a key and its value", 2, 2) for pair in items]
        if not all(type(key) in _SCALARS for key, _ in pairs):
            raise InputError("the keys of a dict must be strings or numbers")
        return {key: decode(value) for key, value in pairs}
    return (tuple if kind == "tuple" else list)(map(decode, items))


def _decode_tensor(stored: checks.Json) -> Tensor:
    dtype = _DTYPES[checks.choice(stored["dtype"], "a tensor's dtype", _DTYPES)]
    shape = [checks.integer(side, "a side", 0) for side in checks.items(stored["shape"], "shape")]
    data = decode(stored["data"])
    try:
        return torch.tensor(data, dtype=dtype).reshape(shape)
    except (TypeError, ValueError, RuntimeError, OverflowError) as error:
        raise InputError(f"a tensor's data does not fit its shape and dtype: {error}") from None
