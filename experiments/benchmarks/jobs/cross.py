"""The cross ranker beside sentence-transformers' CrossEncoder, and beside the standard ranker."""

from collections.abc import Iterator
from pathlib import Path

from tensorcode.tools import Investigator

from ...processes.hardware import has_fast_bf16
from ..commands import compare_commands
from ..harness import Bench, Comparison, Timing
from ..records import hotpotqa_rows, write_rows
from .ranker import MINILM

MS_MARCO = "cross-encoder/ms-marco-MiniLM-L6-v2"
_MODEL = {"foundation": MS_MARCO, "max_tokens": 256}


def comparisons(bench: Bench) -> Iterator[Comparison]:
    rows = hotpotqa_rows(bench)
    records, held_out = write_rows(bench, rows), write_rows(bench, rows[-4:])
    size, steps, file_rows = (16, 300, 1600) if bench.on_gpu else (4, 9, 50)
    settings = [f"data.train={records}", f"data.val={held_out}", "data.test=null"]
    ours = bench.train(
        ["experiment=hotpotqa_cross", *settings, f"batch_size={size}"],
        steps=steps,
        warmup=steps // 3,
    )
    peers = {"CrossEncoder": train_peer(bench, records, "pointwise", size, steps)}
    yield Comparison(f"Cross ranker, MiniLM: train, batch {size}", "examples", ours, peers)
    artifact = ours.results["artifact"]
    yield from _latencies(bench, records, artifact)
    yield from compare_commands(
        bench, "Cross ranker, MiniLM", artifact, rows[:file_rows], "cross", **_MODEL
    )


def _latencies(bench: Bench, records: Path, cross: str) -> Iterator[Comparison]:
    standard = Investigator.from_foundation(MINILM, dimensions=384, max_tokens=128)
    calls = {"records": records, "batch": 4}
    peer = bench.script("cross_calls", **calls, **_MODEL)
    for name, artifact in (
        ("Cross", cross),
        ("Standard", standard.save_pretrained(bench.folder())),
    ):
        timing = bench.script("cross_calls", **calls, artifact=artifact)
        for key, title in (("single", "one call"), ("batch", "batch")):
            # The standard ranker does other work, so it has no peer here.
            theirs = {"CrossEncoder": peer.of(key)} if name == "Cross" else {}
            task = f"{name} ranker, MiniLM: {title}, 10 paragraphs"
            yield Comparison(task, "records", timing.of(key), theirs)


def train_peer(
    bench: Bench, records: Path, loss: str, batch_size: int, steps: int, **options: object
) -> Timing:
    """`loss` is pointwise or listwise.

    `options` may give a `seed`, an `lr`, and files by name to `judge` the result on.
    """
    loop = {"batch_size": batch_size, "steps": steps, "warmup": steps // 3}
    spec = {"seed": 0, "judge": {}, "bf16": has_fast_bf16(bench.device)} | options
    return bench.script("cross_trainer", records=records, loss=loss, **_MODEL, **loop, **spec)
