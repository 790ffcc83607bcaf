"""What the card and the report say about a Chatbot that has learnt from preferences."""

from dataclasses import dataclass

import numpy as np

from tensorcode.checks import Json
from tensorcode.lightning.chatbot.prediction import asked
from tensorcode.lightning.chatbot.report import ChatReporter
from tensorcode.lightning.contract import LISTED_MISTAKES, Details, Rows
from tensorcode.text.prompts import transcript


@dataclass
class PreferenceReporter(ChatReporter):
    objective: Json

    def details(self, rows: Rows, split: str) -> Details:
        worst = np.argsort(rows["margin"], kind="stable")[: (rows["margin"] < 0).sum()]
        worst = worst[:LISTED_MISTAKES]
        mistakes = [
            {
                "prompt": transcript(asked(record)),
                "reply": record.target[0],
                "judged": f"better than: {record.inputs['rejected']['text']}"
                if "rejected" in record.inputs
                else ("thumbs down", "thumbs up")[record.inputs["approved"]],
                "margin": f"{rows['margin'][row]:.2f}",
            }
            for row, record in zip(worst, self.data.records(split, rows["row"][worst]), strict=True)
        ]
        return Details(mistakes)

    def facts(self) -> Json:
        return super().facts() | {"preferences": self.objective}

    def about_metrics(self) -> str:
        return (
            "Replies are generated and unverified, and the metrics judge only the given ones. "
            "`reward_accuracy` is the share of rows on which training has moved the model the way "
            "that they were judged, and `preference_accuracy` the share of pairs whose chosen "
            "reply it finds likelier, token for token."
        )
