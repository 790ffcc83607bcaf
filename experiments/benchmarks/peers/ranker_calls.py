"""Loading and calling a ranker. The same script runs on our package and on the reference."""

from itertools import cycle
from typing import Any

import torch
from stopwatch import calls, loads, read_rows, read_spec, report

from tensorcode.tools import Investigator

spec = read_spec()
records = read_rows(spec["records"])
inputs = [{key: record[key] for key in ("question", "hypotheses")} for record in records]
paragraphs = [hypothesis["text"] for one in inputs for hypothesis in one["hypotheses"]]


def load() -> Investigator:
    return Investigator.from_pretrained(spec["artifact"], device=spec["device"])


def short_candidates(count: int) -> list[dict[str, str]]:
    return [
        {"id": str(number), "text": " ".join(text.split()[:4])}
        for number, text in enumerate(paragraphs[:count])
    ]


def predict_all(batch: list[Any]) -> Any:
    if hasattr(tool, "predict_batch"):
        return tool.predict_batch(batch)
    return [tool(one) for one in batch]


tool = load()
# Each call has new paragraphs, so no cache can answer it. Intents keep their 77 candidates.
fresh, questions = cycle(inputs), cycle([one["question"] for one in inputs])
labels, crowd = short_candidates(77), short_candidates(5_000)
intents = [{"question": one["question"], "hypotheses": labels} for one in inputs]
lopsided = {
    "evidence": [{"source_id": "long", "text": " ".join(paragraphs[:40])}],
    "hypotheses": short_candidates(200),
}
size = spec["batch"]
with torch.no_grad():
    report(
        few=calls(lambda: tool({"question": next(questions), "hypotheses": labels[:3]}), seconds=1),
        paragraphs=calls(lambda: tool(next(fresh))),
        intent=calls(lambda: tool({"question": next(questions), "hypotheses": labels}), seconds=1),
        paragraphs_batch=calls(lambda: predict_all([next(fresh) for _ in range(size)]), size),
        intent_batch=calls(lambda: predict_all(intents[:size]), size),
        lopsided=calls(lambda: tool(lopsided | {"question": next(questions)}), seconds=1),
        crowd=calls(lambda: tool({"question": next(questions), "hypotheses": crowd}), seconds=1),
        load=loads(load),
    )
