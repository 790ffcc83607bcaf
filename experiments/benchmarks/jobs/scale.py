"""How the command copes with the least and the most: no work, a million rows, 1,000 labels."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ..harness import Bench, Comparison
from ..rankers import Workload, compare_training
from ..records import write_rows

_WORDS, _WORDS_A_ROW = 60_000, 14


def comparisons(bench: Bench) -> Iterator[Comparison]:
    yield Comparison("`tensorcode --help`", "starts", bench.command("--help"), {})
    mistake = bench.command("train", "batch_sze=8", status=1)
    yield Comparison("A misspelt setting is reported", "starts", mistake, {})
    for count in (100_000, 1_000_000):
        data = f"data.train={_table(bench, count, 20)}", f"data.cache_dir={bench.folder()}"
        run = "tool=decision", *data, "trainer.max_steps=200", f"trainer.accelerator={bench.device}"
        for turn in ("first run", "second run"):
            timing = bench.command("train", *run, f"output_dir={bench.folder()}", items=count)
            yield Comparison(f"Decision, {count:,} rows, 200 steps: {turn}", "rows", timing, {})
    train = _table(bench, 20_000, 1_000)
    held_out = write_rows(bench, _rows(16, 1_000))
    work = Workload("Decision, 1,000 labels", "Decision", [], 16, 30)
    yield compare_training(bench, work, train, held_out)


def _table(bench: Bench, count: int, labels: int) -> Path:
    return write_rows(bench, _rows(count, labels))


def _rows(count: int, labels: int) -> Iterator[dict[str, str]]:
    """Made-up words with the long tail of real ones, and one word that gives the label away."""
    words = np.random.default_rng(count).zipf(1.3, (count, _WORDS_A_ROW)) % _WORDS
    for number, row in enumerate(words):
        text = " ".join(f"w{word}" for word in row.tolist())
        yield {"question": f"topic{number % labels} {text}", "target": f"label{number % labels}"}
