"""The half of every DataModule that needs no tool: files as checked records, in splits."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.files import PathLike, cache_root, fingerprint
from tensorcode.lightning.contract import Unreadable
from tensorcode.networks.batches import Array

from .cache import code_fingerprint, prepared
from .corrections import path_numbers, without_overridden
from .labels import UNLABELLED, refuse_joined, refuse_unlabelled, unseen, with_hints
from .layouts.labels import label_key
from .loaders import StepDataModule
from .reading import Inputs, Options, Source
from .reading.inputs import names_of
from .reading.options import checked_mapping
from .reading.plan import NO_LABEL, Plan, listed
from .record import Record
from .record_store import TABLE, RecordSet, keys_of, write_records
from .splits import (
    as_one_text,
    bare_text,
    fold_numbers,
    spaced_text,
    validation_mask,
    why_none_is_spare,
)
from .tables import Table

MAX_FOLDS = 20
#: A file, a folder or a Hub dataset, or several.
Names = PathLike | Sequence[PathLike]


class RecordDataModule(StepDataModule):
    #: Whether a record has one right answer, so that a later path corrects an earlier one.
    takes_corrections = False

    def __init__(
        self,
        train: Names | None = None,
        val: Names | None = None,
        test: Names | None = None,
        *,
        columns: Mapping[str, str] | None = None,
        header: Sequence[str] | None = None,
        encoding: str | None = None,
        sheet: str | None = None,
        ignore_columns: Sequence[str] | None = None,
        min_score: float | None = None,
        skip_bad_rows: bool | None = None,
        allow_target_in_prompt: bool | None = None,
        publish_sources: bool | None = None,
        batch_size: int = 32,
        micro_batch_size: int | None = None,
        val_fraction: float = 0.1,
        folds: int | None = None,
        fold: int | None = None,
        num_workers: int = 0,
        cache_dir: PathLike | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(batch_size, micro_batch_size, num_workers, seed)
        given = {"train": train, "val": val, "test": test}
        self.sources = {s: names_of(n, f"data.{s}") for s, n in given.items() if n is not None}
        self.columns = checks.fields(checks.plain(columns or {}), "data.columns")
        self.reading_options = Options.of(
            {"header": header, "encoding": encoding, "sheet": sheet, "min_score": min_score}
            | {"ignore_columns": ignore_columns, "skip_bad_rows": skip_bad_rows}
            | {"allow_target_in_prompt": allow_target_in_prompt}
        )
        self.publish_sources = checks.boolean(publish_sources or False, "data.publish_sources")
        self.val_fraction = checks.number(val_fraction, "data.val_fraction", 1e-6, 0.5)
        self.folds = None if folds is None else checks.integer(folds, "data.folds", 2, MAX_FOLDS)
        self.fold = None
        if fold is not None:
            self.fold = checks.integer(fold, "data.fold, of data.folds,", 1, self.folds or 0)
        if self.folds and val is not None:
            raise InputError("data.folds cuts its own validation rows; leave data.val unset")
        #: Whether `val` is all of `train`, each row judged by a model fitted without it.
        self.is_pooled = False
        self._goes_on = False
        self.cache_dir = Path(cache_dir) if cache_dir else cache_root()
        self.record_sets: dict[str, RecordSet] = {}
        self.as_in_0_2 = False
        #: For each held-out split, its rows by label that the tool does not know.
        self.unseen_labels: dict[str, Counter[str]] = {}
        self._known_labels: list[str] = []

    # What a tool's DataModule supplies.

    def read(self, source: Source, *, labelled: bool = True) -> Iterator[Record]:
        raise NotImplementedError

    # What it may change.

    def source(self, name: str, split: str, *, in_step: bool = False) -> Source:
        return Source(name, split, self.reading_options, in_step=in_step)

    def needs_labels(self, source: Source) -> bool:
        return True

    def reading_key(self, source: Source) -> Any:
        """JSON data for whatever `read` depends on besides the file and `columns`."""
        return None

    def duplicate_key(self, record: Record) -> str:
        """Equal for records that ask the same thing."""
        if self.as_in_0_2:
            return as_one_text(record.inputs, spaced_text)
        return bare_text(as_one_text(record.inputs))

    def stratum(self, record: Record) -> str:
        """The class, if validation rows should be drawn from each in proportion."""
        return ""

    def validation_strata(self, whole: RecordSet) -> Array:
        return whole.keys("stratum")

    def notes(self) -> list[str]:
        """Sentences about the data for the card and the terminal."""
        return [
            f"{labels.total():,} of {len(self.record_sets[split]):,} {split} rows have a label "
            "that does not occur in training, and count as misses."
            for split, labels in self.unseen_labels.items()
        ]

    # The shared machinery.

    @property
    def splits(self) -> list[str]:
        return [split for split in ("train", "val", "test") if split in self.record_sets]

    def sources_of(self, split: str) -> list[Source]:
        return [self.source(name, split) for name in self.sources[split]]

    def follow(self, extras: Json) -> None:
        """Read the columns that an artifact's `column_mapping` names, where `columns` does not."""
        mapping = extras.get("columns")
        self.reading_options = replace(self.reading_options, followed=checked_mapping(mapping))
        self.record_sets, self._goes_on = {}, True

    def column_mapping(self) -> Json:
        """How the first split's columns were read, for the artifact."""
        self.load_records()
        plans = self.record_sets[self.splits[0]].plans
        return {
            "fields": {f: name for plan in reversed(plans) for f, name in plan.fields.items()},
            "ignored": list(dict.fromkeys(name for plan in plans for name in plan.set_aside))[:100],
        }

    def read_as_in_0_2(self) -> None:
        """Load the rows that a run of release 0.2 trained and validated on, or refuse."""
        self.as_in_0_2, self.record_sets = True, {}
        self.load_records()
        for plan in (plan for records in self.record_sets.values() for plan in records.plans):
            if plan.choices:
                raise InputError(
                    f"this run began under release 0.2, which read {plan.label} differently. "
                    f"{plan.choices[0]} Choose another output_dir to start over."
                )

    def load_records(self) -> None:
        """Read and check every file, and cut a validation split if none was given."""
        if self.record_sets:
            return
        if not self.sources:
            raise InputError("no data was given: set data.train=FILE")
        sets = {split: self._stored(self.sources_of(split)) for split in self.sources}
        if "train" in sets and self.takes_corrections and not self.as_in_0_2:
            sets["train"] = without_overridden(sets["train"])
        if "train" in sets and "val" not in sets:
            sets["train"], sets["val"] = self.cut_validation(sets["train"])
        self.record_sets = sets

    def _stored(self, sources: Sequence[Source]) -> RecordSet:
        """Each path is read in its own layout."""
        digests, label = [s.sha256() for s in sources], ", ".join(s.label for s in sources)

        def records(source: Source) -> Iterator[Record]:
            source.begin()
            return source.read_by(partial(self.read, labelled=self.needs_labels(source)))

        def write(folder: Path) -> Json:
            every = chain.from_iterable(map(records, sources))
            try:
                write_records(every, folder, label, self.duplicate_key, self.stratum)
            finally:  # it also explains an error that a half-written file has caused
                for source in sources:
                    source.digests.refuse_changes()
            return {"plans": [asdict(source.listed_plan()) for source in sources]}

        keys = list(map(self._source_key, sources))
        key = [digests, keys, self.columns, asdict(self.reading_options), self.as_in_0_2]
        folder, facts = prepared(self.cache_dir, [code_fingerprint(self), key], write)
        table, plans = Table(folder / TABLE), [Plan(**plan) for plan in facts["plans"]]
        sha256 = digests[0] if len(digests) == 1 else fingerprint(digests)
        return RecordSet(table, np.arange(len(table)), sha256, label, plans)

    def _source_key(self, source: Source) -> Any:
        files = asdict(source.listed_plan()), source.listing.class_names
        return [files, source.split, self.needs_labels(source), self.reading_key(source)]

    def cut_validation(self, whole: RecordSet) -> tuple[RecordSet, RecordSet]:
        duplicates, groups = whole.keys("duplicate"), whole.keys("group")
        strata, share = self.validation_strata(whole), self.val_fraction
        if self.fold:
            held_out = self.fold_numbers(whole, self.folds or 0) == self.fold - 1
        else:
            held_out = validation_mask(
                duplicates, groups, strata, share, self.seed, keep_strata=not self.as_in_0_2
            )
        if self._goes_on and len(whole.plans) > 1 and not self.fold:
            # New feedback is there to be learnt, so validation comes from the largest path.
            paths = path_numbers(whole)
            new = paths != np.bincount(paths).argmax()
            rest = held_out & ~np.isin(duplicates, duplicates[new]) & ~np.isin(groups, groups[new])
            held_out = rest if rest.any() else held_out
        if not held_out.any():
            raise InputError(f"{whole.label} {why_none_is_spare(duplicates, groups, strata)}")
        return replace(whole, rows=whole.rows[~held_out]), replace(whole, rows=whole.rows[held_out])

    def fold_numbers(self, whole: RecordSet, count: int) -> Array:
        keys = whole.keys("duplicate"), whole.keys("group"), self.validation_strata(whole)
        return fold_numbers(*keys, count, self.seed)

    def duplicate_keys(self, records: Sequence[Any]) -> Array:
        return keys_of(map(self.duplicate_key, records))

    def folds_of(self, records: Sequence[Any], count: int) -> Array:
        """For records that are not stored, such as those of `inputs`."""
        duplicates = self.duplicate_keys(records)
        groups = [r.group or f"\0{key}" for r, key in zip(records, duplicates, strict=True)]
        strata = keys_of(map(self.stratum, records))
        return fold_numbers(duplicates, keys_of(groups), strata, count, self.seed)

    def pool(self) -> None:
        """Give the rows that were cut back to training. The job then has to cross-validate."""
        rows = np.union1d(self.record_sets["train"].rows, self.record_sets["val"].rows)
        whole = replace(self.record_sets["train"], rows=rows)
        self.record_sets, self.is_pooled = self.record_sets | {"train": whole, "val": whole}, True

    def compare_labels(self, known: Sequence[str]) -> None:
        """Count the held-out rows whose class is none of these, and leave out the unlabelled."""
        self.unseen_labels, self._known_labels = {}, list(known)
        for split in self.splits if known else ():
            records, labels = self.record_sets[split], self.strata(split)
            refuse_joined(labels, {*known, *labels}, records.label)
            if split == "train":
                continue
            refuse_unlabelled(labels, known, records.label)
            new = unseen(labels, known)
            for label in [label for label in new if label_key(label) == UNLABELLED]:
                marked = records.keys("stratum") == keys_of([label])[0]
                first = next(records.at([int(marked.argmax())]))
                records.plans[0].leave_out(NO_LABEL, first.place, new.pop(label))
                records = self.record_sets[split] = replace(records, rows=records.rows[~marked])
            if new.total() == len(records):
                raise InputError(
                    f"no label of {records.label} occurs in training: it has "
                    f"{with_hints(new, known)}, and training has {listed(map(repr, known))}. "
                    "Name the column of labels with data.columns.target=COLUMN."
                )
            self.unseen_labels |= {split: new} if new else {}

    def not_in_train(self, split: str) -> Counter[str]:
        """Rows by class, of the classes that the training rows lack."""
        return unseen(self.strata(split), self.strata("train" if "train" in self.splits else split))

    def strata(self, split: str) -> Counter[str]:
        """Rows by class, in order of name; empty where records have none."""
        return self.record_sets[split].counts("stratum", self.stratum)

    def records(self, split: str, rows: Iterable[int] | None = None) -> Iterator[Record]:
        records = self.record_sets[split]
        return iter(records) if rows is None else records.at(rows)

    def distinct_records(self, split: str) -> Iterator[Record]:
        """The first of each set of duplicates."""
        firsts = np.unique(self.record_sets[split].keys("duplicate"), return_index=True)[1]
        return self.records(split, np.sort(firsts).tolist())

    def inputs(self, names: Names) -> Inputs:
        """What to predict on: a record for each row, or an `Unreadable` in its place."""
        sources = [self.source(name, "test", in_step=True) for name in names_of(names, "input")]
        return Inputs(sources, partial(self.read, labelled=False))

    def unlabelled(self, source: str) -> Iterator[Record]:
        """The records of `inputs`, up to a row that gives none, which is an error."""
        for item in self.inputs(source):
            if isinstance(item, Unreadable):
                raise InputError(item.error)
            yield item

    def reading_summary(self) -> list[str]:
        """How each path was read, for the terminal."""
        self.load_records()
        lines = []
        for split in self.sources:
            for plan in self.record_sets[split].plans:
                count = f"{plan.records:,} record{'s' * (plan.records != 1)}"
                lines += plan.summary(f"{split}: {count} from {plan.label}")
            if labels := self.unseen_labels.get(split):
                lines.append(f"  {'not in train':<12} {with_hints(labels, self._known_labels)}")
        return lines
