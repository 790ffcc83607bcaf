"""All that a `Trainer` needs to go on exactly where it was: JSON and one tensor file."""

import random
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.optim import Optimizer

from tensorcode import checks
from tensorcode.artifacts.folder import current_file, locked, replace_files
from tensorcode.artifacts.weights import checksum, first_non_finite, tied_groups
from tensorcode.checks import Json
from tensorcode.errors import InputError, NotFoundError
from tensorcode.files import PathLike, blaming, fingerprint, json_text, read_json
from tensorcode.tools.base import PretrainedModule
from tensorcode.training.experience import signature_of
from tensorcode.training.signature import require_same
from tensorcode.training.values import decode, encode, snapshot

STATE = "training.json"
TENSORS = "training.safetensors"
FORMAT = "tensorcode-lightning.checkpoint"
VERSION = 1


def save(path: PathLike, tool: PretrainedModule, optimizer: Optimizer, counters: Json) -> None:
    folder = Path(path)
    if folder.is_file():
        raise InputError(f"{folder} is a file; a checkpoint is a folder")
    tensors = _weights(tool) | {"random/cpu": torch.get_rng_state()}
    if tool.device.type == "cuda":
        tensors["random/cuda"] = torch.cuda.get_rng_state(tool.device)
    state = {
        "format": FORMAT,
        "version": VERSION,
        "layout": _layout(tool, optimizer),
        "optimizer": _without_tensors(optimizer.state_dict(), tensors),
        "evaluating": [name for name, part in tool.named_modules() if not part.training],
        "random": encode(random.getstate()),
        "counters": counters,
    }
    if name := first_non_finite(tensors):
        raise InputError(f"tensor {name} holds NaN or infinity; nothing was saved")

    def write(staging: Path) -> list[str]:
        try:
            save_file({k: v.detach().contiguous() for k, v in tensors.items()}, staging / TENSORS)
        except SafetensorError as error:
            raise OSError(f"cannot write {folder / TENSORS}: {error}") from None
        sealed = state | {"checksum": _seal(state, staging / TENSORS)}
        (staging / STATE).write_text(json_text(sealed), encoding="utf-8")
        (staging / TENSORS).chmod((staging / STATE).stat().st_mode)
        return []

    replace_files(folder, write)


def load(path: PathLike, tool: PretrainedModule, optimizer: Optimizer) -> Json:
    """Check everything, then restore everything, and return the counters."""
    state, tensors = _read(Path(path))
    with blaming(path):
        require_same(state["layout"], _layout(tool, optimizer))
    optimizer.load_state_dict(_with_tensors(state["optimizer"], tensors))
    with torch.no_grad():
        for name, tensor in _weights(tool).items():
            tensor.copy_(tensors[name])
    evaluating = set(state["evaluating"])
    for name, part in tool.named_modules():
        part.training = name not in evaluating
    random.setstate(decode(state["random"]))
    torch.set_rng_state(tensors["random/cpu"])
    if tool.device.type == "cuda" and "random/cuda" in tensors:
        torch.cuda.set_rng_state(tensors["random/cuda"], tool.device)
    return dict(state["counters"])


def _read(folder: Path) -> tuple[Json, dict[str, Tensor]]:
    if not folder.is_dir():
        raise NotFoundError(f"{folder}: no such checkpoint folder")
    with locked(folder, shared=True), blaming(folder):
        stored, file = read_json(current_file(folder, STATE)), current_file(folder, TENSORS)
        state = checks.fields(stored, STATE, ("format", "version", "checksum"))
        checks.choice(state["format"], "format", [FORMAT])
        checks.choice(state["version"], "version", [VERSION])
        if state.pop("checksum") != (_seal(state, file) if file.is_file() else ""):
            raise InputError("the checkpoint does not match its checksum: it is damaged or edited")
        return state, load_file(file)


def _seal(state: Json, tensor_file: Path) -> str:
    return fingerprint([state, checksum(tensor_file)])


def _weights(tool: PretrainedModule) -> dict[str, Tensor]:
    return {f"weights/{names[0]}": tensor for names, tensor in tied_groups(tool)}


def _layout(tool: PretrainedModule, optimizer: Optimizer) -> Json:
    """What must be equal for a checkpoint to fit."""
    names = {id(parameter): name for name, parameter in tool.named_parameters()}
    return signature_of(tool) | {
        "tensors": {name: f"{t.dtype}{list(t.shape)}" for name, t in _weights(tool).items()},
        "optimizer": type(optimizer).__name__,
        "trained": [[names[id(p)] for p in group["params"]] for group in optimizer.param_groups],
    }


def _without_tensors(saved: Json, tensors: dict[str, Tensor]) -> Any:
    """An optimizer's state as JSON. Its tensors for each parameter go into `tensors`."""
    rest: dict[int, Json] = {index: {} for index in saved["state"]}
    for index, entries in saved["state"].items():
        for name, value in entries.items():
            if isinstance(value, Tensor):
                tensors[f"optimizer/{index}/{name}"] = value
            else:
                rest[index][name] = value
    return encode(snapshot(saved | {"state": rest}, "the optimizer"))


def _with_tensors(stored: Any, tensors: dict[str, Tensor]) -> Json:
    saved: Json = decode(stored)
    for key, tensor in tensors.items():
        if key.startswith("optimizer/"):
            _, index, name = key.split("/", 2)
            saved["state"][int(index)][name] = tensor.clone()
    return saved
