"""What the card and the report say about an Investigator or a Decision."""

from collections import Counter
from dataclasses import dataclass
from statistics import median

import numpy as np

from tensorcode.checks import Json
from tensorcode.lightning.contract import Details, Example, Rows
from tensorcode.lightning.evaluation.choices import worst_mistakes
from tensorcode.lightning.ranker.data import FeedbackData
from tensorcode.lightning.ranker.report import RankerReporter
from tensorcode.tools.ranking_inputs import Case

_ROWS_FOR_WORDS = 50
_SMALL_FOUNDATION = "sentence-transformers/all-MiniLM-L6-v2"


@dataclass
class InvestigatorReporter(RankerReporter):
    data: FeedbackData
    temperature: float | None
    linear: Json

    def facts(self) -> Json:
        return self.linear | ({"temperature": self.temperature} if self.temperature else {})

    def usage(self) -> str:
        if not self.tool.labels:
            return super().usage()
        chosen = "selected_ids" if "several_labels" in self.tool.extras else "selected_id"
        return (
            'receipt = tool("Your text here")\n'
            f'print(receipt["{chosen}"], receipt["confidence"], receipt["abstained"])'
        )

    def details(self, rows: Rows, split: str) -> Details:
        known = self.data.table(split).array("unknown") == 0
        worst = worst_mistakes(rows | {"place": np.where(known, rows["place"], 1)})
        mistakes = [
            {
                "question": case.task,
                "evidence": " | ".join(source["text"] for source in case.evidence),
                "right": _right(record, case, rows["truth"][row]),
                "chosen": case.candidates[rows["choice"][row]]["text"],
                "confidence": "" if "selected" in rows else f"{rows['confidence'][row]:.0%}",
            }
            for row, (record, case) in zip(worst, self.data.cases(split, worst), strict=True)
        ]
        if "selected" in rows:
            return Details(mistakes)
        seen = np.flatnonzero(rows["truth"] >= 0)
        ids = [[label["id"] for label in self.tool.labels]] * len(seen)
        if not self.data.is_table(split):
            ids = [case.candidate_ids for _, case in self.data.cases(split, seen)]
        truths, choices = (
            [names[index] for names, index in zip(ids, rows[column][seen], strict=True)]
            for column in ("truth", "choice")
        )
        reliability = rows["confidence"][known], rows["place"][known] == 1
        return Details(mistakes, (truths, choices), reliability)

    def notes(self) -> list[str]:
        fitted = "have a temperature fitted on held-out rows"
        state = fitted if self.temperature else "were not calibrated in this run"
        notes = [f"Probabilities {state}."]
        if "several_labels" in self.tool.extras:
            notes.append("A row may have several labels. The reference gives only the best one.")
        if self.linear.get("linear", {}).get("is_the_model"):
            reads = self.linear["linear"]["reads"]
            notes.append(f"The model is a linear classifier on {reads}, in a ranker's tensors.")
        return notes + super().notes()

    def warnings(self) -> list[str]:
        counts = self.data.label_counts if "train" in self.data.splits else Counter[str]()
        if self.tool.rank.foundation or not counts or median(counts.values()) >= _ROWS_FOR_WORDS:
            return []
        return [
            f"A typical label has {median(counts.values()):g} rows, which is little to learn "
            f"words from. Expect much better with foundation={_SMALL_FOUNDATION}."
        ]


def _right(record: Example, case: Case, truth: int) -> str:
    if "hypotheses" in record.inputs:
        return str(case.candidates[truth]["text"])
    return record.target if isinstance(record.target, str) else ", ".join(record.target)
