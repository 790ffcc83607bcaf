"""The DataModule that every tool's extends: file → checked records → token ids → steps."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.files import PathLike
from tensorcode.networks.batches import Array

from .cache import cache_root, code_fingerprint, prepared
from .loaders import StepDataModule
from .reading import Source
from .record import Record
from .record_store import TABLE, RecordSet, write_records
from .splits import normalised, validation_mask, why_none_is_spare
from .tables import Table, open_tables


@dataclass(frozen=True)
class Encoded:
    """What `encode` left for one split."""

    folder: Path
    tables: Mapping[str, Table]  # by file name without `.arrow`
    facts: Json


class ToolDataModule(StepDataModule):
    """A subclass supplies `read`, `encode` and `collate`; see docs/architecture.md."""

    def __init__(
        self,
        train: PathLike | None = None,
        val: PathLike | None = None,
        test: PathLike | None = None,
        *,
        columns: Mapping[str, str] | None = None,
        batch_size: int = 32,
        micro_batch_size: int | None = None,
        val_fraction: float = 0.1,
        num_workers: int = 0,
        cache_dir: PathLike | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(batch_size, micro_batch_size, num_workers, seed)
        given = {"train": train, "val": val, "test": test}
        self.sources = {split: str(name) for split, name in given.items() if name is not None}
        self.columns = checks.fields(checks.plain(columns or {}), "data.columns")
        self.val_fraction = checks.number(val_fraction, "data.val_fraction", 1e-6, 0.5)
        self.cache_dir = Path(cache_dir) if cache_dir else cache_root()
        self.record_sets: dict[str, RecordSet] = {}
        self.encoded: dict[str, Encoded] = {}
        self.tool: Any = None

    # What a tool's DataModule supplies.

    def read(self, source: Source, *, labelled: bool = True) -> Iterator[Record]:
        raise NotImplementedError

    def encode(self, split: str, folder: Path) -> Json:
        """Tokenise `self.record_sets[split]` into tables in `folder`; return facts for the record.

        The table `rows.arrow` has one row an example, with its `cost`.
        """
        raise NotImplementedError

    # What it may change.

    def needs_labels(self, source: Source) -> bool:
        return True

    def reading_key(self, source: Source) -> Any:
        """JSON data for whatever `read` depends on besides the file and `columns`."""
        return None

    def encoding_key(self) -> Any:
        """JSON data for whatever `encode` depends on besides the records."""
        return [self.tool.config, self.tool.extras, self.tool.prompts.given]

    def duplicate_key(self, record: Record) -> str:
        """Equal for records that ask the same thing."""
        return normalised(record.inputs)

    def stratum(self, record: Record) -> str:
        """The class, if validation rows should be drawn from each in proportion."""
        return ""

    def validation_strata(self, whole: RecordSet) -> Array:
        return whole.keys("stratum")

    def notes(self) -> list[str]:
        """Sentences about the data for the card and the terminal."""
        return []

    # The shared machinery.

    @property
    def splits(self) -> list[str]:
        return [split for split in ("train", "val", "test") if split in self.record_sets]

    def source(self, split: str) -> Source:
        return Source(self.sources[split], split)

    def load_records(self) -> None:
        """Read and check every file, and cut a validation split if none was given."""
        if self.record_sets:
            return
        if not self.sources:
            raise InputError("no data was given: set data.train=FILE")
        sets = {split: self._stored(self.source(split)) for split in self.sources}
        if "train" in sets and "val" not in sets:
            sets["train"], sets["val"] = self.cut_validation(sets["train"])
        self.record_sets = sets

    def _stored(self, source: Source) -> RecordSet:
        sha256, labelled = source.sha256(), self.needs_labels(source)

        def write(folder: Path) -> Json:
            records = self.read(source, labelled=labelled)
            write_records(records, folder, source.label, self.duplicate_key, self.stratum)
            return {}

        key = [sha256, source.label, source.split, labelled, self.columns, self.reading_key(source)]
        folder, _ = prepared(self.cache_dir, [code_fingerprint(self), key], write)
        table = Table(folder / TABLE)
        return RecordSet(table, np.arange(len(table)), sha256, source.label)

    def cut_validation(self, whole: RecordSet) -> tuple[RecordSet, RecordSet]:
        duplicates, groups = whole.keys("duplicate"), whole.keys("group")
        strata = self.validation_strata(whole)
        held_out = validation_mask(duplicates, groups, strata, self.val_fraction, self.seed)
        if not held_out.any():
            raise InputError(f"{whole.label} {why_none_is_spare(duplicates, groups, strata)}")
        return replace(whole, rows=whole.rows[~held_out]), replace(whole, rows=whole.rows[held_out])

    def attach(self, tool: Any) -> None:
        """Tokenise every split for this tool, or find it already done."""
        self.load_records()
        self.tool = tool
        shared_key = [code_fingerprint(self), self.encoding_key()]
        for split in self.splits:
            key = [shared_key, split, self.record_sets[split].identity]
            folder, facts = prepared(self.cache_dir, key, partial(self._encode_with_sources, split))
            self.encoded[split] = Encoded(folder, open_tables(folder), facts)

    def _encode_with_sources(self, split: str, folder: Path) -> Json:
        sources = self.record_sets[split].feedback_sources()
        return {"feedback_sources": sources} | self.encode(split, folder)

    def strata(self, split: str) -> Counter[str]:
        """Rows by class, in order of name; empty where records have none."""
        return self.record_sets[split].counts("stratum", self.stratum)

    @property
    def facts_by_split(self) -> dict[str, Json]:
        """What `encode` returned."""
        return {split: encoded.facts for split, encoded in self.encoded.items()}

    def table(self, split: str) -> Table:
        """The table `rows.arrow` that `encode` wrote."""
        return self.encoded[split].tables["rows"]

    def costs(self, split: str) -> Array:
        return self.table(split).array("cost")

    def records(self, split: str, rows: Iterable[int] | None = None) -> Iterator[Record]:
        records = self.record_sets[split]
        return iter(records) if rows is None else records.at(rows)

    def unlabelled(self, source: str) -> Iterator[Record]:
        """Records to predict on, streamed from their file."""
        return self.read(Source(source, "test"), labelled=False)

    def describe(self) -> dict[str, Json]:
        """Each split for the evaluation record: counts and hashes, no text and no path."""
        described = {}
        for split in self.splits:
            records = self.record_sets[split]
            facts: Json = {"rows": len(records), "sha256": records.sha256}
            if split not in self.sources:
                facts["cut_from"] = "train"
            if split != "train" and "train" in self.splits:
                seen = self.record_sets["train"].keys("duplicate")
                facts["rows_also_in_train"] = int(np.isin(records.keys("duplicate"), seen).sum())
            described[split] = facts | (self.encoded[split].facts if self.encoded else {})
        return described
