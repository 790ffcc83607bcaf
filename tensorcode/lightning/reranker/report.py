"""What the card and the report say about a reranker."""

from dataclasses import dataclass

import numpy as np

from tensorcode.lightning.contract import LISTED_MISTAKES, Details, Rows
from tensorcode.lightning.ranker.report import RankerReporter


@dataclass
class RerankerReporter(RankerReporter):
    def usage(self) -> str:
        return (
            'documents = ["The disk is full.", "It is sunny."]\n'
            'hypotheses = [{"id": str(n), "text": text} for n, text in enumerate(documents)]\n'
            'receipt = tool({"question": "Why did it fail?", "hypotheses": hypotheses})\n'
            'print([candidate["predicted_score"] for candidate in receipt["candidates"]])'
        )

    def details(self, rows: Rows, split: str) -> Details:
        wrong = np.flatnonzero((rows["place"] > 1) & (rows["truth"] >= 0))
        worst = wrong[np.argsort(-rows["place"][wrong], kind="stable")][:LISTED_MISTAKES]
        mistakes = [
            {
                "query": case.task,
                "expected": case.candidates[rows["truth"][row]]["text"],
                "its rank": str(rows["place"][row]),
                "chosen": case.candidates[rows["choice"][row]]["text"],
            }
            for row, (_, case) in zip(worst, self.data.cases(split, worst), strict=True)
        ]
        return Details(mistakes)
