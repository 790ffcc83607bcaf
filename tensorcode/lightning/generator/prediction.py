"""The proposals for each record."""

from collections.abc import Sequence
from typing import Any

from tensorcode.checks import Json
from tensorcode.lightning.contract import Example
from tensorcode.lightning.roles import Predictor
from tensorcode.tools.proposer import DEFAULT_COUNT, Proposer
from tensorcode.tools.ranking_inputs import Case


def case_of(tool: Proposer, record: Example) -> Case:
    inputs = record.inputs
    given = {key: inputs[key] for key in ("evidence", "conversation_context") if key in inputs}
    return tool.bare_case({tool.keys.task: inputs["question"]} | given)


class ProposalPredictor(Predictor[Proposer]):
    """Evaluation decodes greedily, and a beam search need not reproduce that text."""

    def predict(self, tool: Proposer, records: Sequence[Example]) -> list[Json]:
        count = min(DEFAULT_COUNT, tool.config.get("max_proposals", DEFAULT_COUNT))
        found = tool.proposals([case_of(tool, record) for record in records], count)
        return [{"proposals": [proposal["text"] for proposal in own]} for own in found]

    def example(self, tool: Any) -> Json:
        evidence = [{"source_id": "log:1", "text": "The disk is full."}]
        return {"question": "Why did the backup fail?", "evidence": evidence}
