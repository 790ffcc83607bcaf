"""The DataModule of Investigator and Decision: which hypothesis was right."""

from collections import Counter
from collections.abc import Mapping, Sequence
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
    Case,
    Target,
    feedback_target,
)

from .batching import pieces, shuffled_batches
from .label_tables import AND, LabelTableDataModule, labels_of
from .labels import refuse_twins
from .layouts.labels import label_key
from .record import Record
from .varied_rows import Place, varied_batch


class FeedbackDataModule(LabelTableDataModule):
    def __init__(
        self, *sources: Any, class_weights: str | Mapping[str, float] | None = None, **options: Any
    ) -> None:
        super().__init__(*sources, **options)
        self.class_weights = checks.plain(class_weights, "loss.class_weights")
        #: For a tuned encoder: the share of a text's tokens that is left out, anew at each step.
        self.token_deletion: float | None = None
        #: The first epoch that also trains on the rows that were cut for validation.
        self.learns_validation_from: int | None = None
        self._label_index: dict[str, int] = {}
        self._weights: dict[str, float] = {}

    def describe(self) -> dict[str, Json]:
        described = super().describe()
        if self.learns_validation_from and "val" in described and "train" in described:
            described["val"]["learnt_afterwards"] = True
        return described

    def context_tokens(self, split: str) -> Ragged:
        contexts = self.table(split).ragged("context")
        tokens = self.encoded[split].tables["texts"].ragged("tokens").take(contexts.values)
        return Ragged(tokens.values, tokens.offsets[contexts.offsets])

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
                first = next(r for r in self.records(split) if AND in self.stratum(r))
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
        if type(record.target) is str and record.target in self._label_index:
            return Target([self._label_index[record.target]], [1.0])
        found = [index for label in labels_of(record) if (index := self._index_of(label)) >= 0]
        return Target(found, [1.0] * len(found))  # a label that is not found is a sure miss

    def _index_of(self, label: str) -> int:
        known = self._label_index
        return known[label] if label in known else known.get(label_key(label), -1)

    def more_columns(self, records: Sequence[Record]) -> dict[str, Array]:
        """Whether a row belongs to no class, and how many of its labels the tool lacks."""
        strata = list(map(self.stratum, records))
        numbers = {stratum: number for number, stratum in enumerate(set(strata))}
        labels = [list(filter(None, stratum.split(AND))) for stratum in numbers]
        classes = [list(filter(self.is_class, some)) for some in labels]
        unknown = [bool(some) and not real for some, real in zip(labels, classes, strict=True)]
        unseen = [list(map(self._index_of, some)).count(-1) for some in classes]
        rows = list(map(numbers.__getitem__, strata))
        return {"unknown": np.array(unknown, "i1")[rows], "unseen": np.array(unseen, "i4")[rows]}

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
