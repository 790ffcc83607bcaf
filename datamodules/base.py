"""The DataModule that every tool's extends: file → checked records → token ids → steps."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from tensorcode.checks import Json
from tensorcode.networks.batches import Array

from .cache import code_fingerprint, prepared
from .reading.plan import published
from .record_sets import RecordDataModule
from .tables import Table, open_tables


@dataclass(frozen=True)
class Encoded:
    """What `encode` left for one split."""

    folder: Path
    tables: Mapping[str, Table]  # by file name without `.arrow`
    facts: Json


class ToolDataModule(RecordDataModule):
    """A subclass supplies `read`, `encode` and `collate`; see docs/architecture.md."""

    def __init__(self, *sources: Any, **options: Any) -> None:
        super().__init__(*sources, **options)
        self.encoded: dict[str, Encoded] = {}
        self.tool: Any = None

    def encode(self, split: str, folder: Path) -> Json:
        """Tokenise `self.record_sets[split]` into tables in `folder`; return facts for the record.

        The table `rows.arrow` has one row an example, with its `cost`.
        """
        raise NotImplementedError

    def encoding_key(self) -> Any:
        """JSON data for whatever `encode` depends on besides the records."""
        return [self.tool.config, self.tool.extras, self.tool.prompts.given]

    def only(self, split: str) -> Self:
        """A copy with the records of one split, to attach another tool to."""
        other = copy.copy(self)
        other.record_sets, other.encoded = {split: self.record_sets[split]}, {}
        other.is_pooled = False
        return other

    def attach(self, tool: Any) -> None:
        """Tokenise every split for this tool, or find it already done."""
        self.load_records()
        self.tool = tool
        shared_key = [code_fingerprint(self), self.encoding_key(), self.publish_sources]
        for split in self.splits:
            if split == "val" and self.is_pooled:
                self.encoded[split] = self.encoded["train"]
                continue
            key = [shared_key, split, self.record_sets[split].identity]
            folder, facts = prepared(self.cache_dir, key, partial(self._encode, split))
            self.encoded[split] = Encoded(folder, open_tables(folder), facts)

    def _encode(self, split: str, folder: Path) -> Json:
        sources = self.record_sets[split].feedback_sources() if self.publish_sources else {}
        return {"feedback_sources": sources} | self.encode(split, folder)

    @property
    def facts_by_split(self) -> dict[str, Json]:
        """What `encode` returned."""
        return {split: encoded.facts for split, encoded in self.encoded.items()}

    def table(self, split: str) -> Table:
        """The table `rows.arrow` that `encode` wrote."""
        return self.encoded[split].tables["rows"]

    def costs(self, split: str) -> Array:
        return self.table(split).array("cost")

    def describe(self) -> dict[str, Json]:
        """Each split for the evaluation record: counts and hashes, no text and no path."""
        described = {}
        for split in self.splits:
            records = self.record_sets[split]
            facts: Json = {"rows": len(records), "sha256": records.sha256}
            facts["reading"] = published(records.plans)
            if split not in self.sources:
                facts |= {"cross_validated": True} if self.is_pooled else {"cut_from": "train"}
            if split != "train" and "train" in self.splits and "cross_validated" not in facts:
                seen = self.record_sets["train"].keys("duplicate")
                facts["rows_also_in_train"] = int(np.isin(records.keys("duplicate"), seen).sum())
            described[split] = facts | (self.encoded[split].facts if self.encoded else {})
        return described
