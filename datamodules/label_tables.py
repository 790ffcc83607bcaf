"""The reading half of the feedback DataModule: which labels a table has, and in which rows."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from functools import cached_property
from typing import Any

import numpy as np

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.networks.batches import Array
from tensorcode.tools.ranking_inputs import (
    HYPOTHESES,
    checked_candidates,
)

from .corrections import path_numbers
from .labels import refuse_joined, refuse_twins, refuse_unlabelled
from .layouts.feedback import feedback_records
from .layouts.labels import ONE_HOT, LabelLayout, label_key, read_label
from .ranking import RankingDataModule
from .reading import Source
from .record import Record
from .record_store import RecordSet, keys_of

_MOST_NEW_FEEDBACK = 0.5
_CASES = ("refuse", "keep", "lower")
# It starts the stratum of a row that has no label or several, and parts them.
AND = "\x1f"


class LabelTableDataModule(RankingDataModule):
    keys = HYPOTHESES
    takes_corrections = True

    def __init__(
        self,
        *sources: Any,
        label_case: str = "refuse",
        label_separator: str | None = None,
        unknown_label: object = None,
        **options: Any,
    ) -> None:
        super().__init__(*sources, **options)
        self.label_case = checks.choice(label_case, "data.label_case", _CASES)
        self.layout = LabelLayout(_separator(label_separator), _one_hot_columns(self.columns))
        self.unknown_label = _unknown_label(unknown_label)
        self._earlier_labels: list[Json] = []
        self._counted: dict[str, tuple[RecordSet, Counter[str]]] = {}

    def follow(self, extras: Json) -> None:
        super().follow(extras)
        name = "the artifact's column mapping"
        stored = checks.fields(
            checks.fields(extras.get("columns", {}), name).get("labels", {}), name
        )
        separator = self.layout.separator or _separator(stored.get("separator"))
        earlier = checks.texts(stored.get("columns", []), name, 0)
        self.layout = LabelLayout(separator, self.layout.columns, earlier)
        self.unknown_label = self.unknown_label or _unknown_label(stored.get("unknown"))
        if self.label_case == "refuse":
            self.label_case = checks.choice(stored.get("case", "refuse"), name, _CASES)
        if "labels" in extras:
            self._earlier_labels = checked_candidates(extras["labels"], "labels")

    def column_mapping(self) -> Json:
        mapping, plans = super().column_mapping(), self.record_sets[self.splits[0]].plans
        one_hot = [n for plan in plans for n, held in plan.columns.items() if held == ONE_HOT]
        labels = {
            "separator": self.layout.separator,
            "columns": list(dict.fromkeys([*self.layout.earlier_columns, *one_hot])),
            "unknown": self.unknown_label,
            "case": self.label_case,
        }
        return mapping | {"labels": {name: value for name, value in labels.items() if value}}

    def read(self, source: Source, *, labelled: bool = True) -> Iterator[Record]:
        for record in feedback_records(
            source, self.columns, labelled=labelled, layout=self.layout, labels=self._earlier_labels
        ):
            if self.label_case == "lower" and record.target and "hypotheses" not in record.inputs:
                lower = sorted({label.lower() for label in labels_of(record)})
                record.target = lower[0] if len(lower) == 1 else lower
            yield record

    def reading_key(self, source: Source) -> Any:
        return [self.label_case, asdict(self.layout), self._earlier_labels]

    def stratum(self, record: Record) -> str:
        if "hypotheses" in record.inputs or record.target is None:
            return ""
        return record.target if isinstance(record.target, str) else AND + AND.join(record.target)

    def _label_sets(self, split: str) -> Counter[str]:
        records, counted = self.record_sets[split], self._counted
        if split not in counted or counted[split][0] is not records:
            counted[split] = records, super().strata(split)
        return counted[split][1]

    def strata(self, split: str) -> Counter[str]:
        counts: Counter[str] = Counter()
        for labels, rows in self._label_sets(split).items():
            counts.update(dict.fromkeys(filter(self.is_class, labels.split(AND)), rows))
        return Counter(dict(sorted(counts.items())))

    def is_class(self, label: str) -> bool:
        unknown = self.unknown_label
        return bool(label) and not (unknown and _spelling(label) == _spelling(unknown))

    def validation_strata(self, whole: RecordSet) -> Array:
        """A row with several labels is counted with the rarest."""
        sets = whole.counts("stratum", self.stratum)
        if not any(AND in labels for labels in sets):
            return super().validation_strata(whole)
        counts: Counter[str] = Counter()
        for labels, rows in sets.items():
            counts.update(dict.fromkeys(labels.removeprefix(AND).split(AND), rows))
        rarest = [min(s.removeprefix(AND).split(AND), key=counts.__getitem__) for s in sets]
        keys = dict(zip(keys_of(sets).tolist(), keys_of(rarest).tolist(), strict=True))
        return np.array([keys.get(key, key) for key in whole.keys("stratum").tolist()], np.uint64)

    def cut_validation(self, whole: RecordSet) -> tuple[RecordSet, RecordSet]:
        try:
            return super().cut_validation(whole)
        except InputError:
            if not self._earlier_labels or self.teacher:
                raise
        self.is_pooled = True  # a few corrections, each of another label
        return whole, whole

    def load_records(self) -> None:
        if self.record_sets:
            return
        super().load_records()
        labels = {split: self.strata(split) for split in self.splits}
        every = {label for found in labels.values() for label in found}
        for split, found in labels.items():
            refuse_joined(found, every, self.record_sets[split].label)
        if "train" in labels:
            refuse_unlabelled(labels["train"], (), self.record_sets["train"].label)
            for split in self.splits[1:]:
                refuse_unlabelled(labels[split], labels["train"], self.record_sets[split].label)

    def has_several_labels(self, split: str) -> bool:
        return any(AND in labels for labels in self._label_sets(split))

    def is_table(self, split: str) -> bool:
        """Whether every row has labels, and none brings hypotheses of its own."""
        return self._label_sets(split).total() == len(self.record_sets[split])

    @property
    def may_pool(self) -> bool:
        return "val" not in self.sources and not self.fold

    def pool(self) -> None:
        super().pool()
        vars(self).pop("label_counts", None)

    def new_feedback(self) -> Array:
        """The training rows that a retraining adds in paths of their own, if they are few."""
        paths = path_numbers(self.record_sets["train"])
        is_new = (paths != np.bincount(paths).argmax()) & self._goes_on
        return np.asarray(is_new & (is_new.mean() <= _MOST_NEW_FEEDBACK))

    def training_folds(self, count: int) -> Array:
        return self.fold_numbers(self.record_sets["train"], count)

    @cached_property
    def label_counts(self) -> Counter[str]:
        """Training rows by label, for a labelled table; empty for records."""
        self.load_records()
        labels = self.strata("train")
        if self.teacher and "hypotheses" not in next(self.records("train")).inputs:
            labels.update({label["id"]: 0 for label in self.teacher.tool.labels})
        refuse_twins(labels, self.record_sets["train"].label, by_case=self.label_case == "refuse")
        return labels


def labels_of(record: Record) -> list[str]:
    return [record.target] if isinstance(record.target, str) else record.target or []


def _spelling(label: str) -> str:
    return label_key(label.lower())


def _separator(value: object) -> str | None:
    if value is not None and not (isinstance(value, str) and value):
        raise checks.refusal("data.label_separator", "a text, such as '|'", value)
    return value


def _unknown_label(value: object) -> str | None:
    return None if value is None else read_label(value, "data.unknown_label")


def _one_hot_columns(columns: Json) -> list[str]:
    """A list under `target` is taken out of the mapping."""
    named = columns.get("target")
    if isinstance(named, str) and named.startswith("[") and named.endswith("]") and "," in named:
        named = named[1:-1].split(",")
    if not isinstance(named, list):
        return []
    del columns["target"]
    return [str(name).strip() for name in named]
