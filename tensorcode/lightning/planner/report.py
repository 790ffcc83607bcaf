"""What the card and the report say about a Planner."""

import numpy as np

from tensorcode.checks import Json
from tensorcode.lightning.contract import LISTED_MISTAKES, Details, Rows
from tensorcode.lightning.ranker.report import RankerReporter


class PlannerReporter(RankerReporter):
    def details(self, rows: Rows, split: str) -> Details:
        errors = np.sqrt(rows["squared_error"] / rows["observed"])
        worst = np.argsort(-errors)[:LISTED_MISTAKES]
        mistakes = []
        for row, (record, case) in zip(worst, self.data.cases(split, worst), strict=True):
            tried = zip(*self.data.target_of(record, case), strict=True)
            observed = (f"{case.candidates[index]['text']} → {value:.4g}" for index, value in tried)
            mistakes.append(
                {"goal": case.task, "observed": " | ".join(observed), "error": f"{errors[row]:.4g}"}
            )
        return Details(mistakes)

    def facts(self) -> Json:
        return {"outcomes": self.tool.extras.get("outcomes")}

    def notes(self) -> list[str]:
        return [
            "Scores predict outcomes like those observed; they are no causal guarantee.",
            "The `mean` baseline predicts the training mean, and so picks a plan at random.",
            *super().notes(),
        ]
