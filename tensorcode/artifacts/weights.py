"""`model.safetensors`: strict, finite, tie-preserving, and sized before anything is allocated."""

import json
import math
import mmap
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Self

import xxhash
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from tensorcode.errors import InputError, NotFoundError, WeightsError

_FACTORIES = {"empty", "zeros", "ones", "full", "rand", "randn", "eye"}
_INITIALISERS = {"normal_", "uniform_", "kaiming_uniform_", "trunc_normal_"}
# Room for buffers that are computed and not stored, such as position tables.
_UNSTORED_VALUES = 2**25
# A tied matrix is allocated once per name before it is tied.
_ALLOCATIONS_PER_STORED = 5


_loading = ContextVar("loading", default=False)


def checksum(path: Path) -> str:
    """A guard against damage that is fast enough to check on every load."""
    digest = xxhash.xxh3_128()
    if path.stat().st_size:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as view:
            digest.update(view)
    return f"xxh3-128:{digest.hexdigest()}"


def tied_groups(module: nn.Module) -> list[tuple[list[str], Tensor]]:
    """Each distinct tensor of a module with its names in alphabetical order."""
    groups: dict[int, tuple[list[str], Tensor]] = {}
    for name, tensor in sorted(module.state_dict(keep_vars=True).items()):
        groups.setdefault(id(tensor), ([], tensor))[0].append(name)
    return list(groups.values())


def first_non_finite(tensors: Mapping[str, Tensor]) -> str | None:
    for name, tensor in tensors.items():
        # A finite sum proves finite entries in one pass; only an overflow needs the full test.
        if tensor.is_floating_point() and not (tensor.sum().isfinite() or tensor.isfinite().all()):
            return name
    return None


def save_weights(module: nn.Module, path: Path) -> None:
    groups = tied_groups(module)
    tensors = {names[0]: tensor.detach().cpu().contiguous() for names, tensor in groups}
    if name := first_non_finite(tensors):
        raise InputError(f"tensor {name} holds NaN or infinity; nothing was saved")
    ties = {alias: names[0] for names, _ in groups for alias in names[1:]}
    path.touch()
    umask_mode = path.stat().st_mode
    try:
        save_file(tensors, path, metadata=ties or None)
    except SafetensorError as error:
        raise OSError(f"cannot write {path.name}: {error}") from None
    path.chmod(umask_mode)
    if len(ties) > 1:
        _order_ties(path, ties)


def _order_ties(path: Path, ties: dict[str, str]) -> None:
    """safetensors writes metadata in random order, so equal weights would differ in hash."""
    with path.open("rb+") as file:
        size = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(size)) | {"__metadata__": ties}
        file.seek(8)
        file.write(
            json.dumps(header, separators=(",", ":"), ensure_ascii=False).encode().ljust(size)
        )


def is_loading() -> bool:
    """Whether the module under construction is being built for stored weights."""
    return _loading.get()


class SizedBy(TorchFunctionMode):
    """While a module is built for a weights file: skip random starts and bound allocations."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        if not path.is_file():
            raise NotFoundError(f"{path} is missing")
        try:
            with safe_open(path, framework="pt") as file:
                sizes = [math.prod(file.get_slice(name).get_shape()) for name in list(file.keys())]
        except SafetensorError as error:
            raise WeightsError(f"{path} is damaged: {error}") from None
        self.path = path
        self.values_left = _ALLOCATIONS_PER_STORED * sum(sizes) + _UNSTORED_VALUES
        self.tensors_left = _ALLOCATIONS_PER_STORED * len(sizes) + 256

    def __enter__(self) -> Self:
        self._outer = _loading.set(True)
        super().__enter__()
        return self

    def __exit__(self, *failure: Any) -> None:
        _loading.reset(self._outer)
        super().__exit__(*failure)

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        if name in _INITIALISERS:
            target = args[0] if args else kwargs.get("tensor")
            if isinstance(target, nn.Parameter):
                return target
        elif name in _FACTORIES or name == "arange":
            self._spend(name, args, kwargs)
        return func(*args, **kwargs)

    def _spend(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        shape = kwargs.get("size", args[0] if args and isinstance(args[0], Sequence) else args)
        sides = [abs(side) for side in shape if isinstance(side, int | float)]
        self.values_left -= int(max(sides, default=0) if name == "arange" else math.prod(sides))
        self.tensors_left -= 1
        if self.values_left < 0 or self.tensors_left < 0:
            raise WeightsError(f"the configuration describes a larger model than {self.path} holds")


def load_weights(module: nn.Module, path: Path) -> None:
    """Give each tensor of the module the file's values and dtype."""
    stored = load_file(path)
    if name := first_non_finite(stored):
        raise WeightsError(f"{path}: tensor {name} holds NaN or infinity")
    problems = []
    for names, tensor in tied_groups(module):
        name = next((name for name in names if name in stored), None)
        if name is None:
            problems.append(f"{names[0]} is missing")
            continue
        value = stored.pop(name)
        if value.shape != tensor.shape:
            problems.append(f"{name} has shape {list(value.shape)}, not {list(tensor.shape)}")
        elif value.is_floating_point() != tensor.is_floating_point():
            problems.append(f"{name} has dtype {value.dtype}, not {tensor.dtype}")
        else:
            tensor.data = value.clone()  # left mapped, it would follow a later write to the file
    problems += [f"{name} is unexpected" for name in stored]
    if problems:
        more = f" and {len(problems) - 5} more" if len(problems) > 5 else ""
        raise WeightsError(f"{path} does not fit its manifest: {'; '.join(problems[:5])}{more}")
