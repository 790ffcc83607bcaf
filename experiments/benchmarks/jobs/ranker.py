"""The standard ranker beside the reference, on HotpotQA's questions and ten paragraphs each."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ...hardware import has_fast_bf16
from ..harness import Bench, Comparison
from ..records import hotpotqa_rows, write_rows

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
_CALLS = {
    "paragraphs": "one call, 10 paragraphs",
    "intent": "one call, 77 labels",
    "lopsided": "one call, long evidence and 200 candidates",
    "paragraphs_batch": "batch, 10 paragraphs each",
    "intent_batch": "batch, 77 labels each",
}


class Workload(NamedTuple):
    name: str
    settings: list[str]
    batch_size: int
    steps: int  # of ours; a third of them are warm-up
    peer_steps: int
    bf16: bool
    prediction_batch: int


def comparisons(bench: Bench) -> Iterator[Comparison]:
    # One right answer a record: the first of its gold paragraphs.
    rows = hotpotqa_rows(bench)
    for row in rows:
        row["target"] = row["target"].index(max(row["target"]))
    train, held_out = write_rows(bench, rows[:1600]), write_rows(bench, rows[-4:])
    tuned = [f"foundation={MINILM}", "freeze_foundation=false"]
    bf16 = has_fast_bf16(bench.device)
    if bench.on_gpu:
        workloads = [
            Workload("vocabulary", ["model.dimensions=64"], 32, 1500, 12, False, 256),
            Workload("tuned MiniLM", tuned, 16, 450, 12, bf16, 64),
        ]
    else:
        workloads = [
            Workload("vocabulary", ["model.dimensions=64"], 32, 600, 24, False, 256),
            Workload("tuned MiniLM", tuned, 4, 15, 6, bf16, 4),
        ]
    for workload in workloads:
        yield from _compare(bench, workload, train, held_out)


def _compare(bench: Bench, work: Workload, train: Path, held_out: Path) -> Iterator[Comparison]:
    ours = bench.train(
        [
            *("tool=investigator", f"data.train={train}", f"data.val={held_out}", *work.settings),
            *(f"batch_size={work.batch_size}", "model.max_tokens=128"),
            # The reference has neither.
            *("loss.label_smoothing=0", "loss.token_dropout=0"),
        ],
        steps=work.steps,
        warmup=work.steps // 3,
    )
    files = {"artifact": ours.results["artifact"], "records": train}
    loop = {"batch_size": work.batch_size, "steps": work.peer_steps, "warmup": work.peer_steps // 3}
    peers = {
        f"{name}{', bf16' * bf16}": timing
        for bf16 in {False, work.bf16}
        for name, timing in bench.on_reference("ranker_loop", **files, **loop, bf16=bf16).items()
    }
    yield Comparison(
        f"Ranker, {work.name}: train, batch {work.batch_size}", "examples", ours, peers
    )
    if bench.on_gpu:
        return

    calls = files | {"batch": work.prediction_batch}
    ours, peers = bench.script("ranker_calls", **calls), bench.on_reference("ranker_calls", **calls)
    for key, title in (_CALLS | {"load": "load"}).items():
        theirs = {name: timing.of(key) for name, timing in peers.items()}
        unit = "loads" if key == "load" else "records"
        yield Comparison(f"Ranker, {work.name}: {title}", unit, ours.of(key), theirs)

    if work.name == "vocabulary":
        artifact, rows = f"artifact={files['artifact']}", len(train.read_text().splitlines())
        commands = {
            "predict": [artifact, f"input={train}", "output=predictions.jsonl"],
            "evaluate": [artifact, f"data.test={train}", f"data.cache_dir={bench.folder()}"],
        }
        for name, arguments in commands.items():
            timing = bench.command(name, *arguments, items=rows)
            yield Comparison(f"`tensorcode {name}`, {rows:,} records", "records", timing, {})
        yield Comparison("`tensorcode --help`", "starts", bench.command("--help"), {})
