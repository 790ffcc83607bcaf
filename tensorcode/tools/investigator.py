"""The Investigator: ranks hypotheses against sourced evidence."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from tensorcode import checks
from tensorcode.networks.losses import cross_entropy
from tensorcode.tools.ranker import Inputs, Ranker
from tensorcode.tools.ranker_config import RANKER_FIELDS, fill_defaults
from tensorcode.tools.ranking_inputs import HYPOTHESES, feedback_target

_DEFAULTS = {"verification_scope": "source", "max_proposals": 16, "proposal_template_version": 1}


class Investigator(Ranker):
    config_fields = (*RANKER_FIELDS, *_DEFAULTS)
    keys = HYPOTHESES
    gives_probabilities = True

    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__(config)
        fill_defaults(self.config, _DEFAULTS)
        checks.choice(self.config["verification_scope"], "verification_scope", ("source", "joint"))
        checks.integer(self.config["max_proposals"], "max_proposals")
        checks.choice(self.config["proposal_template_version"], "proposal_template_version", (1, 2))

    def loss(self, inputs: Inputs, targets: Any) -> Tensor:
        """Cross-entropy against a hypothesis id, an index or a distribution."""
        case, scores = self.scored(inputs)
        indices, shares = (
            torch.tensor([part], device=scores.device)
            for part in feedback_target(targets, case.candidate_ids)
        )
        return cross_entropy(scores, indices, shares).mean()

    def objective(self, inputs: Any, targets: Any) -> Tensor:
        if isinstance(inputs, Mapping) and set(inputs) == {"mode", "inputs"}:
            checks.choice(inputs["mode"], "mode", ["rank"])
            inputs = inputs["inputs"]
        return self.loss(inputs, targets)
