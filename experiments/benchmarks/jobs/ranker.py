"""The Investigator beside the reference, on HotpotQA's questions and ten paragraphs each."""

from collections.abc import Iterator

from tensorcode.checks import Json

from ..commands import compare_commands
from ..harness import Bench, Comparison
from ..rankers import Workload, compare_training
from ..records import hotpotqa_rows, write_rows

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
_CALLS = {
    "few": "one call, 3 short candidates",
    "paragraphs": "one call, 10 paragraphs",
    "intent": "one call, 77 labels",
    "lopsided": "one call, long evidence and 200 candidates",
    "crowd": "one call, 5,000 candidates",
    "paragraphs_batch": "batch, 10 paragraphs each",
    "intent_batch": "batch, 77 labels each",
    "load": "load",
}


def comparisons(bench: Bench) -> Iterator[Comparison]:
    settings = ["model.dimensions=64", "model.max_tokens=128"]
    work = Workload(
        "Ranker, vocabulary", "Investigator", settings, 32, 1500 if bench.on_gpu else 300
    )
    return compare(bench, work, prediction_batch=256, file_rows=1600)


def compare(
    bench: Bench, work: Workload, *, prediction_batch: int, file_rows: int
) -> Iterator[Comparison]:
    rows = _with_one_answer(hotpotqa_rows(bench))
    train, held_out = write_rows(bench, rows[:1600]), write_rows(bench, rows[-4:])
    training = compare_training(bench, work, train, held_out)
    yield training
    artifact = training.ours.results["artifact"]
    spec = {"artifact": artifact, "records": train, "batch": prediction_batch}
    ours, peers = bench.script("ranker_calls", **spec), bench.on_reference("ranker_calls", **spec)
    for key, title in _CALLS.items():
        theirs = {name: timing.of(key) for name, timing in peers.items()}
        unit = "loads" if key == "load" else "records"
        yield Comparison(f"{work.title}: {title}", unit, ours.of(key), theirs)
    yield from compare_commands(
        bench, work.title, artifact, rows[:file_rows], "ranker", tool=work.tool
    )


def _with_one_answer(rows: list[Json]) -> list[Json]:
    """The first of each record's gold paragraphs."""
    return [row | {"target": row["target"].index(max(row["target"]))} for row in rows]
