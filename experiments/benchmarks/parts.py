"""The comparisons that the retrieval and verifier jobs share."""

from collections.abc import Iterator
from typing import NamedTuple

from tensorcode.checks import Json

from ..processes.hardware import has_fast_bf16
from .commands import compare_commands
from .harness import Bench, Comparison
from .records import write_rows


class Workload(NamedTuple):
    job: str
    title: str
    foundation: str
    trainer: str  # the name of the peer that trains
    batch_size: int
    steps: int  # a third of them are warm-up
    file_rows: int  # for the commands


def compare(bench: Bench, work: Workload, rows: list[Json]) -> Iterator[Comparison]:
    """Training, single and batched calls, loading and the commands, on the same rows."""
    pairs, held_out = write_rows(bench, rows[:-4]), write_rows(bench, rows[-4:])
    settings = [
        f"tool={work.job}",
        f"foundation={work.foundation}",
        f"batch_size={work.batch_size}",
    ]
    ours = bench.train(
        [*settings, f"data.train={pairs}", f"data.val={held_out}"],
        steps=work.steps,
        warmup=work.steps // 3,
    )
    shared = {"job": work.job, "pairs": pairs, "foundation": work.foundation, "max_tokens": 256}
    loop = {"batch_size": work.batch_size, "steps": work.steps, "warmup": work.steps // 3}
    bf16 = has_fast_bf16(bench.device)
    peer = bench.script(f"{work.job}_trainer", **shared, **loop, bf16=bf16)
    task = f"{work.title}: train, batch {work.batch_size}"
    yield Comparison(task, "pairs", ours, {work.trainer + ", bf16" * bf16: peer})
    artifact = ours.results["artifact"]
    ours = bench.script("part_calls", **shared, artifact=artifact)
    peer = bench.script("part_calls", **shared)
    for key, title, unit, name in (
        ("single", "one call", "inputs", "sentence-transformers"),
        ("batch", "batch", "inputs", "sentence-transformers"),
        ("load", "load", "loads", "transformers"),
    ):
        yield Comparison(f"{work.title}: {title}", unit, ours.of(key), {name: peer.of(key)})
    model = {"foundation": work.foundation, "max_tokens": 256}
    yield from compare_commands(
        bench, work.title, artifact, rows[: work.file_rows], work.job, **model
    )
