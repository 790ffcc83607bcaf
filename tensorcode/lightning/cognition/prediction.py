"""A cognitive Chatbot's answer to each record."""

from collections.abc import Sequence

from tensorcode.checks import Json
from tensorcode.lightning.contract import Example
from tensorcode.lightning.roles import Predictor
from tensorcode.tools.chatbot import Chatbot

_EXPLAINING = ("citations", "abstention", "input_truncated", "source_truncation")


class CognitionPredictor(Predictor[Chatbot]):
    def predict(self, tool: Chatbot, records: Sequence[Example]) -> list[Json]:
        return list(map(_prediction, tool.answer_batch([turn_of(r.inputs) for r in records])))

    def example(self, tool: Chatbot) -> Json:
        evidence = [{"source_id": "log:1", "text": "The backup failed because the disk was full."}]
        return {"question": "Why did the backup fail?", "evidence": evidence}


def turn_of(inputs: Json) -> Json:
    evidence = [
        {key: source[key] for key in ("source_id", "text")} for source in inputs["evidence"]
    ]
    return {"question": inputs["question"], "evidence": evidence}


def _prediction(receipt: Json) -> Json:
    shown = ("text", "claim", "likelihood", "accepted_by_policy", "verifications")
    candidates = receipt["cognition"]["candidates"]
    return {
        "text": receipt["text"],
        "abstained": receipt["abstention_enforced"],
        **{key: receipt[key] for key in _EXPLAINING},
        "candidates": [{key: c[key] for key in shown if key in c} for c in candidates],
    }
