"""Ranking ten new paragraphs: with an `artifact` of ours, or else with a CrossEncoder."""

from itertools import count, cycle, islice
from typing import Any

from stopwatch import calls, read_rows, read_spec, report

spec = read_spec()
records = cycle(read_rows(spec["records"]))
if "artifact" in spec:
    from tensorcode.tools import Investigator

    rank: Any = Investigator.from_pretrained(spec["artifact"], device=spec["device"]).predict_batch
else:
    from sentence_transformers import CrossEncoder

    model = CrossEncoder(spec["foundation"], device=spec["device"], max_length=spec["max_tokens"])

    def rank(batch: list[Any]) -> Any:
        pairs = [(one["question"], h["text"]) for one in batch for h in one["hypotheses"]]
        return model.predict(pairs, batch_size=16)


# Every contender gets the same records, so that none is timed on shorter ones.
size = spec["batch"]
rounds = (list(islice(records, size)) for _ in count())
report(
    single=calls(lambda: [rank([one]) for one in next(rounds)], size, seconds=0),
    batch=calls(lambda: rank(next(rounds)), size, seconds=0),
)
