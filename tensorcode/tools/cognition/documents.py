"""A folder of text and Markdown files as passages to answer from."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Self

import xxhash

from tensorcode.errors import InputError, NotFoundError
from tensorcode.files import PathLike, blaming, cache_root, fingerprint
from tensorcode.text.passages import passages
from tensorcode.tools.cognition.embedding import Embedder
from tensorcode.tools.cognition.memory import UNSCORED, Memory
from tensorcode.tools.cognition.records import Evidence, RetrievalHit
from tensorcode.tools.cognition.stored_vectors import stored_vectors

MAX_PASSAGES = 2_000_000
MAX_DOCUMENT_BYTES = 256 * 2**20
_MARKDOWN = (".md", ".markdown")
_SUFFIXES = (".txt", ".text", *_MARKDOWN)
_EPISODE = "documents"


@dataclass(frozen=True, eq=False)
class Documents:
    """Immutable, so any number of sessions share it."""

    memory: Memory
    following: dict[str, Evidence]  # by id, the next passage of the same file
    files: int
    skipped: tuple[str, ...]  # the files of other kinds
    embedded: int  # the passages that had no stored vector

    @classmethod
    def read(cls, folder: PathLike, embedder: Embedder) -> Self:
        root = Path(folder).expanduser()
        found, records = _files(root), list[Evidence]()
        files = {name: path for name, path in found.items() if path.suffix.lower() in _SUFFIXES}
        for name, path in files.items():
            records += _passages(name, path)
            if len(records) > MAX_PASSAGES:
                raise InputError(f"{root} is over the limit of {MAX_PASSAGES:,} passages")
        if not records:
            raise InputError(f"{root} holds no text in files that end in {', '.join(_SUFFIXES)}")
        name = fingerprint([str(root.resolve()), embedder.identity()])[:32]
        texts = [record.text for record in records]
        vectors, new = stored_vectors(cache_root() / "documents" / name, texts, embedder)
        entries = {record.id: RetrievalHit(record, UNSCORED, _EPISODE) for record in records}
        following = {a.id: b for a, b in pairwise(records) if a.source_id == b.source_id}
        memory = Memory(len(entries), entries, vectors, embedder.digest())
        return cls(memory, following, len(files), tuple(n for n in found if n not in files), new)

    def __len__(self) -> int:
        return len(self.memory.entries)

    def nearest(self, query: str, embedder: Embedder) -> Iterator[RetrievalHit]:
        if embedder.digest() != self.memory.digest:
            raise InputError("the encoder's weights have changed; call use_documents() again")
        return self.memory.nearest(query, embedder)

    def summary(self) -> str:
        read = f"Files: {self.files:,}. Passages: {len(self):,}, {self.embedded:,} newly embedded."
        others = f" Not text or Markdown, and so not read: {len(self.skipped):,}, such as "
        return read + "".join(f"{others}{name!r}." for name in self.skipped[:1])


def _files(root: Path) -> dict[str, Path]:
    """By their names under the root, without hidden ones. The root may be one file."""
    if not root.exists():
        raise NotFoundError(f"documents: {root}: no such folder")
    found = {root.name: root} if root.is_file() else {}
    for place, folders, names in os.walk(root, onerror=None if found else _raise):
        folders[:] = [name for name in folders if not name.startswith(".")]
        paths = (Path(place, name) for name in names if not name.startswith("."))
        found |= {path.relative_to(root).as_posix(): path for path in paths if path.is_file()}
    return dict(sorted(found.items()))


def _raise(error: OSError) -> None:
    raise error


def _passages(name: str, path: Path) -> list[Evidence]:
    """An id changes with its text, so a saved session never takes a new passage for an old one."""
    if path.stat().st_size > MAX_DOCUMENT_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_DOCUMENT_BYTES // 2**20} MiB")
    content = path.read_bytes()
    try:
        text = content.decode(json.detect_encoding(content[:4]))
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    parts = dict.fromkeys(passages(text, markdown=path.suffix.lower() in _MARKDOWN))
    with blaming(path):
        return [
            Evidence(f"{name}#{xxhash.xxh3_64_hexdigest(part.encode())[:12]}", part, name)
            for part in parts
        ]
