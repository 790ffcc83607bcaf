"""Retrieval beside sentence-transformers, on HotpotQA's questions and their gold paragraphs."""

from collections.abc import Iterator

from tensorcode.datamodules.layouts.retrieval import retrieval_records
from tensorcode.datamodules.reading import Source
from tensorcode.lightning.retrieval import RetrievalModule

from ..harness import Bench, Comparison
from ..parts import Workload, compare


def comparisons(bench: Bench) -> Iterator[Comparison]:
    rows = [
        {"anchor": record.inputs["query"], "positive": record.target["positives"][0]}
        for record in retrieval_records(Source(bench.data / "hotpotqa" / "train.json.gz"), {})
    ]
    sizes = (64, 450, 90) if bench.on_gpu else (16, 24, 18)
    names = "Retrieval, MiniLM", RetrievalModule.default_foundation, "sentence-transformers"
    return compare(bench, Workload("retrieval", *names, *sizes), rows[:1604])
