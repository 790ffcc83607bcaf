"""Loading and calling a retrieval encoder or a verifier in float32, through one library."""

from collections.abc import Callable
from itertools import cycle
from typing import Any

from stopwatch import calls, loads, read_rows, read_spec, report

Calls = tuple[Callable[[], Any], Callable[[list[Any]], Any]]  # to load, and to predict

spec = read_spec()
device, verifies = spec["device"], spec["job"] == "verifier"


def ours() -> Calls:
    from tensorcode.tools import Investigator

    def load() -> Any:
        return Investigator.from_pretrained(spec["artifact"], device=device)

    tool = load()
    if verifies:
        return load, tool.verifier.check
    return load, lambda rows: tool.episodic_encoder.embed([row["positive"] for row in rows]).cpu()


def theirs() -> Calls:
    """transformers loads faster than sentence-transformers, so it is the peer for that."""
    import transformers
    from sentence_transformers import CrossEncoder, SentenceTransformer

    name = spec["foundation"]
    auto = transformers.AutoModelForSequenceClassification if verifies else transformers.AutoModel

    def load() -> Any:
        return auto.from_pretrained(name).to(device), transformers.AutoTokenizer.from_pretrained(
            name
        )

    if verifies:
        judge = CrossEncoder(name, device=device)
        return load, lambda rows: judge.predict(
            [(row["premise"], row["hypothesis"]) for row in rows]
        )
    encoder = SentenceTransformer(name, device=device)
    return load, lambda rows: encoder.encode([row["positive"] for row in rows])


rows = read_rows(spec["pairs"])
load, predict = ours() if "artifact" in spec else theirs()
fresh, batch = cycle(rows), rows[:96]
report(
    single=calls(lambda: predict([next(fresh)])),
    batch=calls(lambda: predict(batch), len(batch)),
    load=loads(load),
)
