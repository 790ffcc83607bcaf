"""What the card says about a trained generator."""

from dataclasses import dataclass

from tensorcode.lightning.chatbot.report import ChatReporter
from tensorcode.lightning.generator.prediction import ProposalPredictor
from tensorcode.tools.proposer import Proposer


@dataclass
class GeneratorReporter(ChatReporter):
    tool: Proposer

    def usage(self) -> str:
        question, evidence = ProposalPredictor().example(self.tool).values()
        inputs = {self.tool.keys.task: question, "evidence": evidence}
        return (
            f'inputs = {inputs!r}\nprint([proposal["text"] for proposal in tool.propose(inputs)])'
        )

    def notes(self) -> list[str]:
        ranked = getattr(self.tool, "has_ranker", True)
        rest = "other parts are unchanged" if ranked else "ranker is an untrained placeholder"
        return [
            f"This run trained only the generator (`tool.generator`); the {rest}. The metrics are "
            "those of one proposal a record.",
            *super().notes(),
        ]
