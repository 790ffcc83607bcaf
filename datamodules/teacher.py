"""The data side of distillation: a teacher's scores, and training rows that have no label."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch

from tensorcode.artifacts.hub import find_artifact
from tensorcode.artifacts.manifest import WEIGHTS, Manifest
from tensorcode.errors import InputError
from tensorcode.files import file_sha256
from tensorcode.networks.batches import Ragged
from tensorcode.networks.rankers.pairs import among
from tensorcode.tools.loading import load_tool
from tensorcode.tools.ranker import Ranker
from tensorcode.tools.ranking_inputs import Case, RankingKeys

from .record import Record
from .record_store import RecordSet

Split = tuple[RecordSet, RecordSet]


class Teacher:
    """A ranker that scores the training rows once, when they are encoded."""

    def __init__(self, source: str, keys: RankingKeys) -> None:
        self.source, self.keys = source, keys
        self.folder = find_artifact(source)
        self.identity = [Manifest.read(self.folder).as_json(), file_sha256(self.folder / WEIGHTS)]

    @cached_property
    def tool(self) -> Ranker:
        tool = load_tool(self.folder)
        ranks = isinstance(tool, Ranker) and getattr(tool, "has_ranker", True)
        if not (ranks and tool.keys == self.keys):
            raise InputError(f"the teacher {self.source} does not rank {self.keys.candidates}")
        assert isinstance(tool, Ranker)
        return tool

    def scores(self, rows: Sequence[tuple[Record, Case]], device: torch.device) -> Ragged:
        """One for each candidate. The teacher reads a label in the wording that it learned."""
        for record, case in rows:
            if not case.candidates:
                raise InputError(f"{record.place}: the record lacks {self.keys.candidates!r}")
        wording = {label["id"]: label for label in self.tool.labels}
        cases = [
            case
            if self.keys.candidates in record.inputs
            else replace(case, candidates=[wording.get(c["id"], c) for c in case.candidates])
            for record, case in rows
        ]
        with among([record.place for record, _ in rows]):
            receipts = self.tool.to(device).receipts(cases)
        scores = [[c["predicted_score"] for c in receipt["candidates"]] for receipt in receipts]
        return Ragged.of(scores, np.float64)

    def release(self) -> None:
        vars(self).pop("tool", None)


def cut_among_labelled(whole: RecordSet, cut: Callable[[RecordSet], Split]) -> Split:
    """Validation rows have labels, and no unlabelled twin or group mate of theirs is trained on."""
    has_label = np.fromiter((record.target is not None for record in whole), bool, len(whole))
    if not has_label.any():
        raise InputError(
            f"no record of {whole.label} has a label, and the student is judged on labels. "
            "Give some labelled records as data.val=FILE."
        )
    _, val = cut(replace(whole, rows=whole.rows[has_label]))
    held_out = np.isin(whole.keys("duplicate"), val.keys("duplicate"))
    held_out |= np.isin(whole.keys("group"), val.keys("group"))
    return replace(whole, rows=whole.rows[~held_out]), val
