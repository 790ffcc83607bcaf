"""The DataModule of Investigator and Decision: which hypothesis was right."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from tensorcode import checks
from tensorcode.errors import InputError
from tensorcode.tools.ranker import Ranker
from tensorcode.tools.ranking_inputs import HYPOTHESES, Case, Target, feedback_target

from .layouts.feedback import feedback_records, unknown_label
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

    @cached_property
    def label_counts(self) -> Counter[str]:
        """Training rows by label, for a labelled table; empty for records."""
        self.load_records()
        labels = self.strata("train")
        if self.teacher and "hypotheses" not in next(self.records("train")).inputs:
            labels.update({label["id"]: 0 for label in self.teacher.tool.labels})
        if self.label_case == "refuse":
            _refuse_case_twins(labels, self.sources["train"])
        return labels

    def attach(self, tool: Ranker) -> None:
        self.load_records()
        self._label_index = {label["id"]: index for index, label in enumerate(tool.labels)}
        self._weights = self._class_weights()
        super().attach(tool)

    def encoding_key(self) -> Any:
        return [super().encoding_key(), self._weights]

    def target_of(self, record: Record, case: Case) -> Target:
        if "hypotheses" in record.inputs:
            return feedback_target(record.target, case.candidate_ids)
        if not self._label_index:
            raise InputError("the record lacks the field 'hypotheses', and the tool has no labels")
        if record.target not in self._label_index:
            raise unknown_label(record.target, self._label_index)
        return Target([self._label_index[record.target]], [1.0])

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


def _refuse_case_twins(labels: Counter[str], file: str) -> None:
    spelling: dict[str, str] = {}
    for label in labels:
        if (twin := spelling.setdefault(label.lower(), label)) != label:
            raise InputError(
                f"{file}: the labels {twin!r:.60} and {label!r:.60} differ only in letter case. "
                "Set data.label_case=lower if they mean the same, or data.label_case=keep if not."
            )
