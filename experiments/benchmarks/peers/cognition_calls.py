"""Cognitive turns and retrieval under either `tensorcode`. Ours first writes the artifact."""

import json
from itertools import cycle, islice, product
from pathlib import Path
from typing import Any

from stopwatch import calls, now, read_rows, read_spec, report, with_peak

from tensorcode.tools import Chatbot

WRITER, ENCODER = "google/flan-t5-small", "sentence-transformers/all-MiniLM-L6-v2"
VERIFIER = "cross-encoder/nli-deberta-v3-small"
TURNS = 6

spec = read_spec()
rows = read_rows(spec["questions"])
# Each paragraph is met once, so that no cache helps.
fresh = list({row["evidence"][0]["text"]: row for row in rows}.values())[: TURNS + 1]
results: dict[str, Any] = {"found": {}}


def take_turns(bot: Chatbot) -> tuple[dict[str, float], list[Any]]:
    session, drafts = bot.new_session(), []
    session(fresh[0])
    start = now()
    for row in fresh[1:]:
        session.reset()
        session(row)
        drafts.append((session.last_result or {})["response_proposal"]["text"])
    return with_peak(TURNS / (now() - start)), drafts


if spec.get("bootstrap"):
    pooling = {"pooling": "masked_mean", "normalize": True}
    parts = {"retrieval_repo": ENCODER, "retrieval_options": pooling}
    bot = Chatbot.from_cognitive_foundations(
        WRITER, ENCODER, WRITER, VERIFIER, investigator_options=parts
    )
    results["screened"], _ = take_turns(bot.to(spec["device"]).eval())
    bot.investigator.set_screening(None)
    bot.save_pretrained(spec["artifact"])
    bot = Chatbot.from_pretrained(spec["artifact"], device=spec["device"], prompts=spec["prompts"])
else:
    bot = Chatbot.from_pretrained(spec["artifact"], device=spec["device"])
results["turn"], results["found"]["turn"] = take_turns(bot)

words = sorted({word for row in rows for word in row["question"].split() if word.isalpha()})
texts = islice(product(words[::5], words[1::3]), spec["memories"])
snapshot = bot.investigator.new_cognitive_session(memory={"capacity": spec["memories"]}).snapshot()
snapshot["memory"]["records"] = [
    {"evidence": {"id": f"m{n}", "text": " ".join(pair), "source_id": "notes"}}
    | {"episode_id": "library", "question": "", "outcome": ""}
    for n, pair in enumerate(texts)
]
Path("session.json").write_text(json.dumps(snapshot))
start = now()
mind = bot.investigator.load_cognitive_session("session.json")
results["restore"] = with_peak(len(snapshot["memory"]["records"]) / (now() - start))
questions = cycle(row["question"] for row in rows)
results["found"]["retrieval"] = [hit.evidence.id for hit in mind.retrieve(next(questions))]
report(**results, retrieval=calls(lambda: mind.retrieve(next(questions))))
