"""Which of a folder's files hold one split, going by their names."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tensorcode.errors import InputError

from .columns import name_key
from .formats import READERS, file_rows, suffix
from .plan import listed
from .request import Request, split_named
from .rows import TEXT


def _words(name: str) -> list[str]:
    """Of a file's path, without its suffix and numbers."""
    return re.findall(r"[a-z]+", re.sub(r"\.\w+(\.gz)?$", "", name.lower()))


def split_of(name: str) -> str | None:
    """A folder's whole name counts before a word in a name, and a later word before an earlier."""
    words = [*name.split("/")[:-1], *reversed(_words(name))]
    return next(filter(None, map(split_named, words)), None)


class SplitFiles:
    """Tells a file that is named after a split from one that only has such a word in its name."""

    def __init__(self, folder: Path, names: dict[Path, str], request: Request) -> None:
        self.folder, self.names, self.split = folder, names, request.split
        self.request = Request(request.wanted, request.options, request.split)
        self.by_split: dict[str | None, list[Path]] = {}
        splits = {path: split_of(name) for path, name in names.items()}
        has_two = set(splits.values()) == {"train", "test", None}
        for path, name in names.items():
            is_trial = has_two and "trial" in _words(name)  # SemEval's word for validation
            self.by_split.setdefault(splits[path] or ("val" if is_trial else None), []).append(path)

    def chosen(self, in_step: bool) -> list[Path]:
        named, unnamed = sorted(filter(None, self.by_split)), self.by_split.get(None, [])
        own = self.by_split.get(self.split, [])
        if len(self.by_split) == 1:
            return self._without_copies(list(self.names))
        if len(named) == 1 and (in_step or self._fills_a_pattern(named[0], unnamed)):
            return self._without_copies(list(self.names))
        # A file without the column of texts is a list of labels or the like.
        cells = self._first_cells((own or self.by_split[named[0]])[0])
        main = max(cells, key=lambda name: len(cells[name]), default="")
        columns = {path: self._first_cells(path) for path in unnamed}
        alike = [
            path
            for path in unnamed
            if main in columns[path] and len(columns[path]) > (len(cells) > 1)
        ]
        if named == [self.split] == ["train"]:
            tables = [p for p in unnamed if list(columns[p]) != [TEXT] or list(cells) == [TEXT]]
            return self._without_copies(sorted(own + tables))
        if alike or (not own and len(named) == 1):
            splits = [path for split in named for path in self.by_split[split]]
            raise self._unclear(splits, "named like a split", alike or unnamed)
        if not own:
            raise InputError(
                f"{self.folder} holds files for {named} but none for {self.split}. Name the file"
            )
        return self._without_copies(own)

    def _fills_a_pattern(self, split: str, unnamed: list[Path]) -> bool:
        """As `dev-tickets.csv` does beside `sales-tickets.csv` and `billing-tickets.csv`."""
        others = [_words(self.names[path]) for path in unnamed]

        def fits(words: list[str]) -> bool:
            fixed = [(index, word) for index, word in enumerate(words) if not split_named(word)]
            same = [o for o in others if len(o) == len(words) and all(o[i] == w for i, w in fixed)]
            return bool(fixed) and len(same) > 1

        return all(fits(_words(self.names[path])) for path in self.by_split[split])

    def _without_copies(self, files: list[Path]) -> list[Path]:
        """Without the same rows in another format, or a sample of them such as `train_5.csv`."""
        ranked = [path for kind in READERS for path in files if suffix(path) == kind]
        mains = {_bare(path): path for path in reversed(ranked)}
        wholes = {bare.parent: main for bare, main in mains.items() if split_named(bare.name)}
        copies, rows = set(), {}
        for path in ranked:
            whole = wholes.get(path.parent) if split_of(path.name) else None
            if (main := whole or mains[_bare(path)]) == path:
                continue
            if main not in rows:
                rows[main] = set(self._rows(main))
            if rows[main].issuperset(self._rows(path)):
                copies.add(path)
            elif _words(path.name) != _words(main.name):
                raise self._unclear([main], "the whole split by name", [path])
        return [path for path in files if path not in copies]

    def _rows(self, path: Path) -> Iterator[int]:
        """A hash of each, blind to the names and order of columns, and to case and spacing."""
        for row in file_rows(path, self.request):
            cells = ("".join(str(cell).casefold().split()) for cell in row.fields.values())
            yield hash(frozenset(cells))

    def _first_cells(self, path: Path) -> dict[str, str]:
        with suppress(InputError):
            for row in file_rows(path, self.request):
                if row.fields:
                    return {name_key(name): str(cell) for name, cell in row.fields.items()}
        return {}

    def _unclear(self, some: list[Path], what: str, others: list[Path]) -> InputError:
        first, second = (listed(self.names[path] for path in paths) for paths in (some, others))
        every = self.folder / Path(self.names[others[0]]).with_name(f"*{others[0].suffix}")
        return InputError(
            f"{self.folder} holds {first}, {what}, and also {second}. Name those to read, as in "
            f"data.{self.split}=[FILE,FILE], or all of them, as in data.{self.split}='{every}'"
        )


def _bare(path: Path) -> Path:
    return path.with_name(re.sub(r"\.\w+(\.gz)?$", "", path.name, flags=re.IGNORECASE))
