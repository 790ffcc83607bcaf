"""Retrieval beside sentence-transformers, on HotpotQA's questions and their gold paragraphs."""

from collections.abc import Iterator

from tensorcode.lightning.retrieval import RetrievalModule

from ..harness import Bench, Comparison
from ..parts import Workload, compare
from ..records import loaded_data


def comparisons(bench: Bench) -> Iterator[Comparison]:
    data = loaded_data(bench, "tool=retrieval", f"data.test={bench.data}/hotpotqa/train.json.gz")
    rows = [
        {"anchor": record.inputs["query"], "positive": record.target["positives"][0]}
        for record in data.records("test", range(1604))
    ]
    sizes = (64, 450, 1600) if bench.on_gpu else (16, 36, 800)
    names = "Retrieval, MiniLM", RetrievalModule.default_foundation, "sentence-transformers"
    return compare(bench, Workload("retrieval", *names, *sizes), rows)
