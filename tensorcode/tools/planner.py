"""The Planner: predicts the outcome of each plan and selects the highest."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from tensorcode import checks
from tensorcode.networks.losses import squared_error
from tensorcode.tools.ranker import Inputs, Ranker
from tensorcode.tools.ranker_config import RANKER_FIELDS
from tensorcode.tools.ranking_inputs import PLANS, outcome_target


class Planner(Ranker):
    config_fields = RANKER_FIELDS
    keys = PLANS
    gives_probabilities = False

    def loss(self, inputs: Inputs, targets: Any) -> Tensor:
        """Squared error against `{candidate_id, outcome}`, or against one outcome a plan."""
        case, scores = self.scored(inputs)
        indices, outcomes = (
            torch.tensor([part], device=scores.device)
            for part in outcome_target(targets, case.candidate_ids, complete=True)
        )
        return squared_error(scores, indices, outcomes).mean()

    def objective(self, inputs: Any, targets: Any) -> Tensor:
        if isinstance(inputs, Mapping) and set(inputs) == {"mode", "inputs"}:
            checks.choice(inputs["mode"], "mode", ["rank"])
            inputs = inputs["inputs"]
        return self.loss(inputs, targets)
