"""`tensorcode predict` and `evaluate` as whole processes, for any job."""

from collections.abc import Iterator, Sequence
from typing import Any

from tensorcode.checks import Json

from .harness import Bench, Comparison, Timing
from .records import write_rows


def compare_commands(
    bench: Bench, title: str, artifact: str, rows: Sequence[Json], peer: str | None, **model: Any
) -> Iterator[Comparison]:
    """`peer` names a function in `peers/file_predictions.py`, and `model` is what it loads."""
    ours = [f"artifact={artifact}", f"trainer.accelerator={bench.device}"]
    for some in (rows[:1], rows):
        count, path = len(some), write_rows(bench, some)
        timing = bench.command("predict", *ours, f"input={path}", "output=out.jsonl", items=count)
        theirs: dict[str, Timing] = {}
        spec = {"peer": peer, "records": path, "artifact": artifact, **model}
        if "foundation" in model:
            theirs = {"sentence-transformers": bench.script("file_predictions", **spec)}
        elif peer:
            theirs = bench.on_reference("file_predictions", **spec)
        peers = {name: process.whole(count) for name, process in theirs.items()}
        size = f"{count:,} records" if count > 1 else "start-up and 1 record"
        yield Comparison(f"{title}: `predict`, {size}", "records", timing, peers)
    # No peer does this work: baselines, ablations, intervals and a report.
    data = f"data.test={path}", f"data.cache_dir={bench.folder()}"
    timing = bench.command("evaluate", *ours, *data, items=count)
    yield Comparison(f"{title}: `evaluate`, {size}", "records", timing, {})
