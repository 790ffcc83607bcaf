"""What the card and the report say about an Investigator or a Decision."""

from dataclasses import dataclass

from tensorcode.checks import Json
from tensorcode.lightning.contract import Details, Rows
from tensorcode.lightning.evaluation.choices import worst_mistakes
from tensorcode.lightning.ranker.report import RankerReporter


@dataclass
class InvestigatorReporter(RankerReporter):
    temperature: float | None

    def facts(self) -> Json:
        return super().facts() | ({"temperature": self.temperature} if self.temperature else {})

    def details(self, rows: Rows, split: str) -> Details:
        worst = worst_mistakes(rows)
        mistakes = [
            {
                "question": case.task,
                "evidence": " | ".join(source["text"] for source in case.evidence),
                "right": case.candidates[rows["truth"][row]]["text"],
                "chosen": case.candidates[rows["choice"][row]]["text"],
                "confidence": f"{rows['confidence'][row]:.0%}",
            }
            for row, (_, case) in zip(worst, self.data.cases(split, worst), strict=True)
        ]
        named = [
            (case.candidates[truth]["id"], case.candidates[choice]["id"])
            for (_, case), truth, choice in zip(
                self.data.cases(split), rows["truth"], rows["choice"], strict=True
            )
        ]
        truths, choices = zip(*named, strict=True)
        return Details(mistakes, (truths, choices), (rows["confidence"], rows["place"] == 1))

    def notes(self) -> list[str]:
        fitted = "have a temperature fitted on the validation rows"
        state = fitted if self.temperature else "were not calibrated in this run"
        return [f"Probabilities {state}; `ece` says how far off they were.", *super().notes()]
