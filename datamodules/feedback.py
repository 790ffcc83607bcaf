"""The DataModule of Investigator and Decision: which hypothesis was right."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import cached_property
from typing import Any

import numpy as np
import torch

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.lightning.contract import Step
from tensorcode.networks.batches import EXACT, Array, Batch, Padding, Ragged
from tensorcode.tools.ranker import Ranker
from tensorcode.tools.ranking_inputs import (
    HYPOTHESES,
    Case,
    Target,
    checked_candidates,
    feedback_target,
)

from .batching import pieces, shuffled_batches
from .corrections import path_numbers
from .labels import refuse_joined, refuse_twins, refuse_unlabelled
from .layouts.feedback import feedback_records
from .layouts.labels import ONE_HOT, LabelLayout, label_key, read_label
from .ranking import RankingDataModule
from .reading import Source
from .record import Record
from .record_store import RecordSet, keys_of
from .varied_rows import Place, varied_batch

_MOST_NEW_FEEDBACK = 0.5
_CASES = ("refuse", "keep", "lower")
# It starts the stratum of a row that has no label or several, and parts them.
_AND = "\x1f"


class FeedbackDataModule(RankingDataModule):
    keys = HYPOTHESES
    takes_corrections = True

    def __init__(
        self,
        *sources: Any,
        class_weights: str | Mapping[str, float] | None = None,
        label_case: str = "refuse",
        label_separator: str | None = None,
        unknown_label: object = None,
        **options: Any,
    ) -> None:
        super().__init__(*sources, **options)
        self.class_weights = checks.plain(class_weights, "loss.class_weights")
        self.label_case = checks.choice(label_case, "data.label_case", _CASES)
        self.layout = LabelLayout(_separator(label_separator), _one_hot_columns(self.columns))
        self.unknown_label = _unknown_label(unknown_label)
        #: For a tuned encoder: the share of a text's tokens that is left out, anew at each step.
        self.token_deletion: float | None = None
        #: The first epoch that also trains on the rows that were cut for validation.
        self.learns_validation_from: int | None = None
        self._earlier_labels: list[Json] = []
        self._label_index: dict[str, int] = {}
        self._weights: dict[str, float] = {}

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
                lower = sorted({label.lower() for label in _labels_of(record)})
                record.target = lower[0] if len(lower) == 1 else lower
            yield record

    def reading_key(self, source: Source) -> Any:
        return [self.label_case, asdict(self.layout), self._earlier_labels]

    def stratum(self, record: Record) -> str:
        if "hypotheses" in record.inputs or record.target is None:
            return ""
        return record.target if isinstance(record.target, str) else _AND + _AND.join(record.target)

    def _label_sets(self, split: str) -> Counter[str]:
        return super().strata(split)

    def strata(self, split: str) -> Counter[str]:
        counts: Counter[str] = Counter()
        for labels, rows in self._label_sets(split).items():
            counts.update(dict.fromkeys(filter(self._is_class, labels.split(_AND)), rows))
        return Counter(dict(sorted(counts.items())))

    def _is_class(self, label: str) -> bool:
        unknown = self.unknown_label
        return bool(label) and not (unknown and _spelling(label) == _spelling(unknown))

    def validation_strata(self, whole: RecordSet) -> Array:
        """A row with several labels is counted with the rarest."""
        sets = whole.counts("stratum", self.stratum)
        if not any(_AND in labels for labels in sets):
            return super().validation_strata(whole)
        counts: Counter[str] = Counter()
        for labels, rows in sets.items():
            counts.update(dict.fromkeys(labels.removeprefix(_AND).split(_AND), rows))
        rarest = [min(s.removeprefix(_AND).split(_AND), key=counts.__getitem__) for s in sets]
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
        return any(_AND in labels for labels in self._label_sets(split))

    def is_table(self, split: str) -> bool:
        """Whether every row has labels, and none brings hypotheses of its own."""
        return self._label_sets(split).total() == len(self.record_sets[split])

    @property
    def may_pool(self) -> bool:
        return "val" not in self.sources and not self.fold

    def pool(self) -> None:
        super().pool()
        vars(self).pop("label_counts", None)

    def describe(self) -> dict[str, Json]:
        described = super().describe()
        if self.learns_validation_from and "val" in described and "train" in described:
            described["val"]["learnt_afterwards"] = True
        return described

    def new_feedback(self) -> Array:
        """The training rows that a retraining adds in paths of their own, if they are few."""
        paths = path_numbers(self.record_sets["train"])
        is_new = (paths != np.bincount(paths).argmax()) & self._goes_on
        return np.asarray(is_new & (is_new.mean() <= _MOST_NEW_FEEDBACK))

    def training_folds(self, count: int) -> Array:
        return self.fold_numbers(self.record_sets["train"], count)

    def context_tokens(self, split: str) -> Ragged:
        contexts = self.table(split).ragged("context")
        tokens = self.encoded[split].tables["texts"].ragged("tokens").take(contexts.values)
        return Ragged(tokens.values, tokens.offsets[contexts.offsets])

    @cached_property
    def label_counts(self) -> Counter[str]:
        """Training rows by label, for a labelled table; empty for records."""
        self.load_records()
        labels = self.strata("train")
        if self.teacher and "hypotheses" not in next(self.records("train")).inputs:
            labels.update({label["id"]: 0 for label in self.teacher.tool.labels})
        refuse_twins(labels, self.record_sets["train"].label, by_case=self.label_case == "refuse")
        return labels

    def attach(self, tool: Ranker) -> None:
        self.load_records()
        known = [label["id"] for label in tool.labels]
        self._label_index = {label_key(label): index for index, label in enumerate(known)}
        self._label_index |= {label: index for index, label in enumerate(known)}
        self.compare_labels(known)
        for split, labels in self.unseen_labels.items() if self.label_case == "refuse" else ():
            lower = {label.lower() for label in labels}
            twins = [label for label in known if label.lower() in lower]
            refuse_twins([*twins, *labels], self.record_sets[split].label, by_case=True)
        for split in self.splits if "several_labels" not in tool.extras else ():
            if self.has_several_labels(split):
                first = next(r for r in self.records(split) if _AND in self.stratum(r))
                raise InputError(
                    f"{first.place}: the row has the labels {first.target!r:.100}, "
                    "and this tool gives each row exactly one"
                )
        self._weights = self._class_weights()
        super().attach(tool)

    def encoding_key(self) -> Any:
        return [super().encoding_key(), self._weights, self.unknown_label]

    def target_of(self, record: Record, case: Case) -> Target:
        if "hypotheses" in record.inputs:
            return feedback_target(record.target, case.candidate_ids)
        if not self._label_index:
            raise InputError("the record lacks the field 'hypotheses', and the tool has no labels")
        found = [index for label in _labels_of(record) if (index := self._index_of(label)) >= 0]
        return Target(found, [1.0] * len(found))  # a label that is not found is a sure miss

    def _index_of(self, label: str) -> int:
        known = self._label_index
        return known[label] if label in known else known.get(label_key(label), -1)

    def more_columns(self, records: Sequence[Record]) -> dict[str, Array]:
        """Whether a row belongs to no class, and how many of its labels the tool lacks."""
        labels = [[] if "hypotheses" in r.inputs else _labels_of(r) for r in records]
        classes = [list(filter(self._is_class, some)) for some in labels]
        unknown = [bool(some) and not real for some, real in zip(labels, classes, strict=True)]
        unseen = [list(map(self._index_of, some)).count(-1) for some in classes]
        return {"unknown": np.array(unknown, np.int8), "unseen": np.array(unseen, np.int32)}

    def targets(self, split: str, rows: Array, padding: Padding = EXACT) -> Batch:
        batch = super().targets(split, rows, padding)
        batch["are_labels"] = not self.table(split).array("set")[rows].any()
        if split == "val":
            batch["validation_rows"] = torch.from_numpy(np.array(rows))
        return batch

    def _costs_of_both(self) -> Array:
        """Training rows, then those of validation twice, as they have to catch up."""
        return np.concatenate([self.costs(split) for split in ("train", "val", "val")])

    def plan_epoch(self, epoch: int) -> Sequence[Array]:
        if self.learns_validation_from is None or epoch < self.learns_validation_from:
            return super().plan_epoch(epoch)
        batches = shuffled_batches(self._costs_of_both(), self.batch_size, self.seed, epoch)
        return batches[: self.steps_per_epoch()]

    def training_step(self, rank: int, ranks: int, padding: Padding, rows: Array) -> Step:
        if (share := self.token_deletion) is None:
            return super().training_step(rank, ranks, padding, rows)
        own, (train, val) = rows[rank::ranks], (len(self.table(s)) for s in ("train", "val"))
        generator = np.random.default_rng([self.seed, rank, *rows.tolist()])

        def place(row: int) -> Place:
            split, number = ("train", row) if row < train else ("val", (row - train) % val)
            return self.encoded[split], number

        parts = pieces(own, self._costs_of_both(), self.micro_batch_size, self.max_cost)
        batches = [varied_batch(list(map(place, p)), share, generator, padding) for p in parts]
        return Step(batches, own, len(rows))

    def weight_of(self, record: Record) -> float:
        return record.weight * (self._weights.get(_class_of(record), 1.0) if self._weights else 1)

    def _class_weights(self) -> dict[str, float]:
        if self.class_weights is None or "train" not in self.splits:
            return {}
        counts = Counter(filter(None, map(_class_of, self.records("train"))))
        if self.class_weights == "balanced":
            return {name: counts.total() / len(counts) / count for name, count in counts.items()}
        if not isinstance(self.class_weights, dict):
            wanted = '"balanced" or a weight for each label'
            raise checks.refusal("loss.class_weights", wanted, self.class_weights)
        given = checks.fields(self.class_weights, "loss.class_weights", optional=counts)
        return {
            name: checks.number(w, f"loss.class_weights.{name}", 0) for name, w in given.items()
        }


def _class_of(record: Record) -> str:
    """The label, or the id of the hypothesis with the largest share."""
    if record.target is None or "hypotheses" not in record.inputs:
        return record.target if isinstance(record.target, str) else ""
    ids: list[str] = [hypothesis["id"] for hypothesis in record.inputs["hypotheses"]]
    indices, shares = feedback_target(record.target, ids)
    return ids[indices[shares.index(max(shares))]]


def _labels_of(record: Record) -> list[str]:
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
