"""The DataModule of Investigator and Decision: which hypothesis was right."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from tensorcode import checks
from tensorcode.errors import InputError
from tensorcode.tools.ranker import Ranker
from tensorcode.tools.ranking_inputs import HYPOTHESES, Case, Target, feedback_target

from .labels import refuse_joined, refuse_twins, refuse_unlabelled
from .layouts.feedback import feedback_records
from .layouts.labels import label_key
from .ranking import RankingDataModule
from .reading import Source
from .record import Record


class FeedbackDataModule(RankingDataModule):
    keys = HYPOTHESES

    def __init__(
        self,
        *sources: Any,
        class_weights: str | Mapping[str, float] | None = None,
        label_case: str = "refuse",
        **options: Any,
    ) -> None:
        super().__init__(*sources, **options)
        self.class_weights = checks.plain(class_weights, "loss.class_weights")
        self.label_case = checks.choice(label_case, "data.label_case", ("refuse", "keep", "lower"))
        self._label_index: dict[str, int] = {}
        self._weights: dict[str, float] = {}

    def read(self, source: Source, *, labelled: bool = True) -> Iterator[Record]:
        for record in feedback_records(source, self.columns, labelled=labelled):
            if self.label_case == "lower" and record.target and "hypotheses" not in record.inputs:
                record.target = record.target.lower()
            yield record

    def reading_key(self, source: Source) -> Any:
        return self.label_case

    def stratum(self, record: Record) -> str:
        return "" if "hypotheses" in record.inputs else record.target or ""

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
        self._weights = self._class_weights()
        super().attach(tool)

    def encoding_key(self) -> Any:
        return [super().encoding_key(), self._weights]

    def target_of(self, record: Record, case: Case) -> Target:
        if "hypotheses" in record.inputs:
            return feedback_target(record.target, case.candidate_ids)
        if not self._label_index:
            raise InputError("the record lacks the field 'hypotheses', and the tool has no labels")
        index = self._label_index.get(record.target)
        index = self._label_index.get(label_key(record.target)) if index is None else index
        return Target([], []) if index is None else Target([index], [1.0])  # none is a sure miss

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
        return record.target or ""
    ids: list[str] = [hypothesis["id"] for hypothesis in record.inputs["hypotheses"]]
    indices, shares = feedback_target(record.target, ids)
    return ids[indices[shares.index(max(shares))]]
