"""The ranker's comparisons on a MiniLM that trains too."""

from collections.abc import Iterator

from ...processes.hardware import has_fast_bf16
from ..harness import Bench, Comparison
from ..rankers import Workload
from .ranker import MINILM, compare


def comparisons(bench: Bench) -> Iterator[Comparison]:
    settings = [f"foundation={MINILM}", "freeze_foundation=false", "model.max_tokens=128"]
    size, steps, batch, rows = (16, 450, 64, 1600) if bench.on_gpu else (4, 24, 4, 100)
    bf16 = has_fast_bf16(bench.device)
    work = Workload("Ranker, tuned MiniLM", "Investigator", settings, size, steps, bf16)
    return compare(bench, work, prediction_batch=batch, file_rows=rows)
