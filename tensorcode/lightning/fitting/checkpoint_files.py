"""Checkpoints on disk: plain data, written whole or not at all.

A sharded run leaves each rank's part of the optimiser state in a folder beside the file.
PyTorch's own distributed format is not used, as opening it unpickles its metadata.
"""

import shutil
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins.io import TorchCheckpointIO
from torch import Tensor

from tensorcode.artifacts.folder import inside_name
from tensorcode.errors import RunError
from tensorcode.files import replacing

SHARDS = "tensorcode_shards"


def read_checkpoint(path: Path, *, mmap: bool = False) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(path) as archive:  # PyTorch writes checksums, but does not read them
            if damaged := archive.testzip():
                raise ValueError(f"{damaged} does not match its checksum")
        checkpoint: dict[str, Any] = torch.load(path, "cpu", weights_only=True, mmap=mmap)
    except Exception as error:  # a damaged archive fails in many ways
        cause = str(error).split("\n")[0]
        raise RunError(
            f"{path} cannot be read ({cause:.200}). Restore it, or delete its folder to start over."
        ) from None
    return checkpoint


def write_checkpoint(checkpoint: dict[Any, Any], path: Path) -> None:
    try:
        with replacing(path) as scratch, scratch.open("wb") as file:
            torch.save(checkpoint, file)
    except (OSError, RuntimeError) as error:
        raise RunError(
            f"cannot write {path} ({error.__context__ or error}). Earlier checkpoints "
            "are intact: free some space and run the same command again."
        ) from None


def shard_file(path: Path, folder: str, rank: int) -> Path:
    return path.parent / inside_name(folder) / f"rank-{rank}.pt"


def join_shards(
    checkpoint: dict[str, Any],
    path: Path,
    keep: Callable[[int, Tensor], Tensor] = lambda _, whole: whole,
) -> dict[str, Any]:
    """Put the optimiser state back. `keep` gets one whole tensor at a time, with its number."""
    if shards := checkpoint.pop(SHARDS, None):
        files = (shard_file(path, shards["folder"], rank) for rank in range(shards["ranks"]))
        parts: list[Any] = [read_checkpoint(file, mmap=True) for file in files]
        state = checkpoint["optimizer_states"][0]["state"]
        for index, name in parts[0]:
            state[index][name] = keep(index, torch.cat([part[index, name] for part in parts]))
    return checkpoint


def remove_shards(path: Path, *, but: str | None = None) -> None:
    for folder in path.parent.iterdir():
        if folder.name.startswith(f"{path.name}.shards-") and folder.name != but:
            shutil.rmtree(folder)


class AtomicCheckpointIO(TorchCheckpointIO):
    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        write_checkpoint(checkpoint, Path(path))
        remove_shards(Path(path), but=checkpoint.get(SHARDS, {}).get("folder"))

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return join_shards(read_checkpoint(Path(path)), Path(path))

    def remove_checkpoint(self, path: Any) -> None:
        super().remove_checkpoint(path)
        remove_shards(Path(path))
