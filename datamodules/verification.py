"""Labelled premise and hypothesis pairs for the verifier."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.networks.batches import Array, Batch, Padding, TokenRows
from tensorcode.networks.packing import pack
from tensorcode.tools.nli_labels import LABELS, label_named

from .base import ToolDataModule
from .coverage import (
    DEFAULT_UNKNOWN_LIMIT,
    TokenCounts,
    checked_unknown_limit,
    coverage_notes,
    refuse_unreadable,
)
from .layouts.nli import nli_records
from .reading import Source
from .record import Record
from .record_sets import Names
from .record_store import chunks, weights_of
from .tables import TableWriter


class VerificationDataModule(ToolDataModule):
    max_cost = 8_192
    takes_corrections = True

    def __init__(
        self,
        *splits: Names | None,
        label_names: Sequence[str] | None = None,
        max_unknown_share: float = DEFAULT_UNKNOWN_LIMIT,
        **options: Any,
    ) -> None:
        super().__init__(*splits, **options)
        self.max_unknown_share = checked_unknown_limit(max_unknown_share)
        self.label_names = checks.items(label_names or [], "data.label_names")
        if self.label_names and sorted(map(str, map(label_named, self.label_names))) != sorted(
            LABELS
        ):
            wanted = "three names, as in [entailment,neutral,contradiction]"
            raise checks.refusal("data.label_names", wanted, self.label_names)

    def read(self, source: Source, *, labelled: bool = True) -> Iterator[Record]:
        return nli_records(source, self.columns, self.label_names, labelled=labelled)

    def reading_key(self, source: Source) -> Any:
        return self.label_names

    def stratum(self, record: Record) -> str:
        return str(record.target)

    def encoding_key(self) -> Any:
        fields = {key: v for key, v in self.tool.config.items() if key.startswith("verifier_")}
        return [fields, self.tool.verifier.token_limit]

    def encode(self, split: str, folder: Path) -> Json:
        verifier, counts = self.tool.verifier, dict.fromkeys(LABELS, 0)
        coverage = TokenCounts(verifier.tokenizer.unknown_id)
        with TableWriter(folder / "rows.arrow") as table:
            for chunk in chunks(self.record_sets[split]):
                pairs = [(r.inputs["premise"], r.inputs["hypothesis"]) for r in chunk]
                tokens = TokenRows.of(verifier.tokenize(pairs), np.int32)
                ids = tokens.ids
                table.append(
                    ids=ids,
                    cost=ids.lengths,
                    label=np.array([verifier.labels[record.target] for record in chunk]),
                    weight=weights_of(chunk),
                )
                coverage.add([premise for premise, _ in pairs], tokens)
                for record in chunk:
                    counts[record.target] += 1
        if split == "train" and max(counts.values()) == sum(counts.values()):
            raise InputError(
                f"every training pair in {self.record_sets[split].label} has the same label, so "
                "a verifier would learn to ignore its input. Add pairs with other labels."
            )
        return coverage.facts() | {"labels": counts}

    def attach(self, tool: Any) -> None:
        super().attach(tool)
        if "train" in self.splits:
            refuse_unreadable(self.facts_by_split, True, self.max_unknown_share)

    def collate(self, split: str, rows: Array, padding: Padding) -> Batch:
        table = self.table(split)
        packed = pack(table.ragged("ids").take(rows), padding)
        spare = (0, padding.coarse(len(rows)) - len(rows))  # these have no weight
        return packed | {
            name: torch.from_numpy(np.pad(table.array(name)[rows], spare))
            for name in ("label", "weight")
        }

    def notes(self) -> list[str]:
        counts = self.encoded["train"].facts["labels"] if "train" in self.encoded else {}
        absent = [f"No training pair has the label {name}." for name, n in counts.items() if not n]
        return absent + coverage_notes(self.facts_by_split)
