"""A frozen encoder's output for every distinct text, computed once and memory-mapped."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
import torch
from rich.console import Console
from rich.progress import track
from torch import Tensor

from tensorcode.checks import Json
from tensorcode.networks.backbones.encoder import TextEncoder
from tensorcode.networks.batches import Array, Ragged, offsets_of, runs, sorted_batches, to_device
from tensorcode.networks.packing import mean_by_text, pack
from tensorcode.networks.weight_changes import weights_digest

from .base import Encoded
from .cache import prepared

# Past this, a split is encoded batch by batch and takes no disk.
MAX_CACHED_BYTES = 8 * 2**30
_STATES = "states.npy"


class FrozenStates:
    """A context text has a row for each token. A mere candidate has one row, their mean."""

    def __init__(self, path: Path, offsets: Array) -> None:
        self.path = path
        self.offsets = offsets
        self._table = np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))

    def __reduce__(self) -> tuple[type[Self], tuple[Path, Array]]:
        return type(self), (self.path, self.offsets)

    @classmethod
    def of_splits(
        cls, splits: Mapping[str, Encoded], encoder: TextEncoder, cache_dir: Path
    ) -> dict[str, Self]:
        digest = weights_digest(encoder)
        cached = {}
        for split, encoded in splits.items():
            texts = encoded.tables["texts"].ragged("tokens")
            in_context = np.zeros(len(texts), bool)
            in_context[encoded.tables["rows"].ragged("context").values] = True
            offsets = offsets_of(np.where(in_context, texts.lengths, 1))
            if offsets[-1] * encoder.width * 4 <= MAX_CACHED_BYTES:
                write = partial(_write_states, split, texts, offsets, encoder)
                folder, _ = prepared(cache_dir, [encoded.folder.name, digest], write)
                cached[split] = cls(folder / _STATES, offsets)
        return cached

    def rows_of(self, texts: Array) -> Ragged:
        """Each text's rows of the table. They stand in for its token ids."""
        starts = self.offsets[texts]
        offsets = offsets_of(self.offsets[texts + 1] - starts)
        return Ragged(runs(starts, offsets), offsets)

    def states(self, rows: Tensor) -> Tensor:
        return torch.from_numpy(self._table.take(rows.numpy(), axis=0))


@torch.no_grad()
def _write_states(
    split: str, texts: Ragged, offsets: Array, encoder: TextEncoder, folder: Path
) -> Json:
    device, shape = next(encoder.parameters()).device, (int(offsets[-1]), encoder.width)
    table = np.lib.format.open_memmap(folder / _STATES, "w+", np.float32, shape)
    batches = sorted_batches(texts.lengths, 4096, 2048 if device.type == "cpu" else 65_536)
    console = Console(stderr=True)
    quiet = not console.is_terminal
    for rows in track(batches, f"encoding {split}", console=console, transient=True, disable=quiet):
        chosen = texts.take(rows)
        packed = to_device(pack(chosen), device)
        states = encoder(packed)
        table[offsets[rows]] = mean_by_text(states, packed).cpu().numpy()
        by_token = np.repeat(offsets[rows + 1] - offsets[rows] > 1, chosen.lengths)
        table[runs(offsets[rows], chosen.offsets)[by_token]] = (
            states.float().cpu().numpy()[by_token]
        )
    table.flush()
    return {}
