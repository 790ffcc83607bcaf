"""What the card and the report say about a verifier."""

from dataclasses import dataclass

import numpy as np

from tensorcode.checks import Json
from tensorcode.lightning.contract import LISTED_MISTAKES, Details, Rows, ToolData
from tensorcode.lightning.part.report import part_note
from tensorcode.lightning.roles import Reporter
from tensorcode.lightning.verifier.prediction import label_order
from tensorcode.tools.investigator import Investigator
from tensorcode.tools.part_config import owned


@dataclass
class VerifierReporter(Reporter):
    tool: Investigator
    data: ToolData
    fit: Json | None  # of the temperature

    def usage(self) -> str:
        return (
            'evidence = [{"source_id": "log:1", "text": "The disk is full."}]\n'
            'print(tool.verify("No space is left.", evidence)["verifications"][0]["distribution"])'
        )

    def details(self, rows: Rows, split: str) -> Details:
        names, labels, chosen = label_order(self.tool), rows["label"], rows["log_p"].argmax(1)
        confidence = np.exp(rows["log_p"].max(1))
        wrong = np.flatnonzero(chosen != labels)
        worst = wrong[np.argsort(-confidence[wrong])][:LISTED_MISTAKES]
        mistakes = [
            record.inputs
            | {
                "expected": record.target,
                "predicted": names[chosen[row]],
                "confidence": f"{confidence[row]:.3f}",
            }
            for row, record in zip(worst, self.data.records(split, worst), strict=True)
        ]
        confusion = [names[label] for label in labels], [names[label] for label in chosen]
        return Details(mistakes, confusion, (confidence, chosen == labels))

    def facts(self) -> Json:
        fit = {"calibration": {"split": "val", **self.fit}} if self.fit else {}
        return {"labels": owned(self.tool.verifier, "verifier").labels} | fit

    def notes(self) -> list[str]:
        notes = [part_note(self.tool, "verifier")]
        if self.fit:
            notes.append(
                f"The temperature ({self.fit['temperature']:.2f}) was fitted on the "
                f"{self.fit['after']['sample_count']:,} validation pairs, so only the test ECE "
                "is an independent result. It holds for similar text and these exact weights."
            )
        return notes
