"""What the card and the report say about a cognitive Chatbot."""

from dataclasses import dataclass

from tensorcode.checks import Json
from tensorcode.lightning.cognition.data import QuestionData, reply_scores
from tensorcode.lightning.cognition.prediction import CognitionPredictor
from tensorcode.lightning.contract import LISTED_MISTAKES, Details, Rows
from tensorcode.lightning.roles import Reporter
from tensorcode.record_files import as_json
from tensorcode.tools.chatbot import Chatbot
from tensorcode.tools.cognition.embedding import Embedder
from tensorcode.tools.cognition.policy import Policy


@dataclass
class CognitionReporter(Reporter):
    tool: Chatbot
    data: QuestionData
    choice: Json  # of the thresholds; empty before it is made

    def usage(self) -> str:
        return f"print(tool({CognitionPredictor().example(self.tool)!r}))"

    def details(self, rows: Rows, split: str) -> Details:
        exact = reply_scores(self.data, rows, split)[:, 0]
        wrong = [i for i, row in enumerate(rows["related"]) if row["reply"] and not exact[i]]
        wrong = wrong[:LISTED_MISTAKES]
        return Details(
            [
                {
                    "question": record.inputs["question"],
                    "expected": record.target[0],
                    "answered": rows["related"][row]["reply"],
                }
                for row, record in zip(wrong, self.data.records(split, wrong), strict=True)
            ]
        )

    def facts(self) -> Json:
        tool = self.tool.investigator
        parts = {
            "encoder": Embedder(tool).description()["foundation"],
            "verifier": tool.verifier.provenance,
        }
        policy = Policy(**self.tool.config["cognition"].get("policy") or {})
        rules = {"policy": as_json(policy), "parts": parts}
        chosen = {"selection": self.choice} if self.choice else {}
        return rules | {"screening": tool.extras.get("screening")} | chosen

    def notes(self) -> list[str]:
        notes = [
            "`answered` is the share of questions with a reply, `precision` the share of replies "
            "that match exactly, and `exact_match` the share of questions with such a reply or, "
            "if they have no answer, with none. `unrelated_abstention` is measured with another "
            "record's evidence. A reply that passes may still be wrong.",
            *self.tool.caveats(),
        ]
        if self.choice:
            notes.append(
                "The thresholds were chosen on the validation rows, so only the test results are "
                "independent. The verifier learned from synthetic pairs made from the answers. The "
                "ranker was not trained, and does not choose among generated answers."
            )
            if not self.choice["met"]:
                notes.append(
                    "No thresholds met `selection`; those with the surest precision are set."
                )
        return notes
