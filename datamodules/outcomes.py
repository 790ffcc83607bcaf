"""The DataModule of the Planner: what came of the plans that were tried."""

from collections.abc import Iterator
from typing import Any

from tensorcode.networks.batches import Array
from tensorcode.tools.plans import states_path
from tensorcode.tools.ranking_inputs import PLANS, Case, Target, outcome_target

from .layouts.outcomes import outcome_records
from .ranking import RankingDataModule
from .reading import Source
from .record import Record


class OutcomeDataModule(RankingDataModule):
    keys = PLANS

    def read(self, source: Source, *, labelled: bool = True) -> Iterator[Record]:
        return outcome_records(source, self.columns, labelled=labelled)

    def reading_key(self, source: Source) -> Any:
        """The states that lie beside saved executions."""
        beside = (states_path(path) for path in source.files)
        return [source.digests.of(path) for path in beside if path.is_file()]

    def target_of(self, record: Record, case: Case) -> Target:
        return outcome_target(record.target, case.candidate_ids)

    def outcomes(self, split: str) -> Array:
        """Every observed outcome or, if a teacher stands in for them all, what it predicts."""
        table = self.table(split)
        observed = table.ragged("target_value").values
        return observed if len(observed) else table.ragged("teacher_scores").values
