"""What the card and the report say about a retrieval encoder."""

from dataclasses import dataclass

import numpy as np

from tensorcode.checks import Json
from tensorcode.lightning.contract import LISTED_MISTAKES, Details, Rows
from tensorcode.lightning.part.report import part_note
from tensorcode.lightning.retrieval.data import RetrievalData
from tensorcode.lightning.roles import Reporter
from tensorcode.tools.investigator import Investigator
from tensorcode.tools.part_config import owned


@dataclass
class RetrievalReporter(Reporter):
    tool: Investigator
    data: RetrievalData
    loss: str

    @property
    def _is_plain(self) -> bool:
        return owned(self.tool.episodic_encoder, "retrieval encoder").is_plain

    def usage(self) -> str:
        if not self._is_plain:
            return (
                'queries, documents = ["Why did it fail?"], ["The disk is full.", "It is sunny."]\n'
                "print(tool.episodic_encoder.scores(queries, documents))\n"
                'vectors = tool.episodic_encoder.embed(documents, "document")  # or "query"'
            )
        return (
            'texts = ["Why did it fail?", "The disk is full.", "It is sunny."]\n'
            'query, *documents = tool.episodic_encoder.receipt(texts)["embeddings"]\n'
            "print([sum(q * d for q, d in zip(query, document)) for document in documents])"
        )

    def details(self, rows: Rows, split: str) -> Details:
        judged = self.data.judgements[split]
        wrong = judged.distinct_rows[~rows["accuracy"][judged.distinct_rows]]
        worst = wrong[np.argsort(rows["mrr"][wrong], kind="stable")][:LISTED_MISTAKES]
        mistakes = [
            {
                "query": record.inputs["query"],
                "expected": record.target["positives"][0],
                "its rank": f"{1 / rows['mrr'][row]:,.0f}",
                "retrieved": judged.corpus.text(rows["nearest_wrong"][row]),
            }
            for row, record in zip(worst, self.data.records(split, worst), strict=True)
        ]
        return Details(mistakes)

    def facts(self) -> Json:
        if "train" not in self.data.splits:
            return {}
        mined = self.data.mined
        return {
            "loss": self.loss,
            "negatives_per_query": round(self.data.negatives_per_query(), 2),
            "mined_negatives": 0 if mined is None else int((mined >= 0).sum()),
        }

    def notes(self) -> list[str]:
        notes = [part_note(self.tool, "episodic_encoder")]
        if not self._is_plain:
            notes.append(
                "The `tensorcode` 0.4 package refuses this artifact: its encoders have only mean "
                "pooling and unit length, with no prefixes and no dense layers."
            )
        return notes
