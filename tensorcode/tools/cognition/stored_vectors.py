"""The vectors of a set of texts in a file, by the hash of each text. It holds no text."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
import xxhash
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from tensorcode.files import replacing
from tensorcode.tools.cognition.embedding import Embedder

_FORMAT = {"format": "tensorcode.passage_vectors", "version": "1"}


def stored_vectors(path: Path, texts: Sequence[str], embedder: Embedder) -> tuple[Tensor, int]:
    """A row for each text, and how many had to be embedded. The file then holds just these."""
    hashes = [xxhash.xxh3_64_intdigest(text.encode()) >> 1 for text in texts]
    known, vectors = _read(path)
    if known == hashes:
        return vectors, 0
    rows = {key: row for row, key in enumerate(known)}
    missing = {key: text for key, text in zip(hashes, texts, strict=True) if key not in rows}
    if missing:
        vectors = torch.cat([vectors, embedder.embed(list(missing.values()), "document")])
        rows |= {key: row for row, key in enumerate(missing, len(known))}
    vectors = vectors[torch.from_numpy(np.array([rows[key] for key in hashes]))]
    with replacing(path) as scratch:
        save_file({"hashes": torch.tensor(hashes), "vectors": vectors}, scratch, _FORMAT)
    return vectors, len(missing)


def _read(path: Path) -> tuple[list[int], Tensor]:
    """A file that is missing, damaged or of another version is made again."""
    with suppress(FileNotFoundError, SafetensorError), safe_open(path, "pt") as file:
        hashes, vectors = file.get_tensor("hashes"), file.get_tensor("vectors")
        if file.metadata() == _FORMAT and len(hashes) == len(vectors):
            return hashes.tolist(), vectors
    return [], torch.zeros(0)
