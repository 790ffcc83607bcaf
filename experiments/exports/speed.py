"""Times an ONNX classifier, and sentence-transformers beside it, on the `text` column of a CSV.

python -m tensorcode.experiments.exports.speed EXPORT FILE.csv [SENTENCE_TRANSFORMER]
"""

import csv
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from .record import load_runner

_TEXTS, _ALONE, _BATCH, _ROUNDS = 512, 100, 32, 3


def main(folder: str, file: str, peer: str | None = None) -> None:
    torch.set_num_threads(1)
    with Path(file).open(newline="", encoding="utf-8") as stream:
        texts = [row["text"] for row in csv.DictReader(stream)]
    texts = texts[:: max(len(texts) // _TEXTS, 1)][:_TEXTS]
    sides: dict[str, Callable[[list[str]], Any]] = {
        "export": load_runner("onnx_classifier", Path(folder))
    }
    if peer:
        from sentence_transformers import SentenceTransformer

        sides[peer] = SentenceTransformer(peer, device="cpu").encode
    ordered = sorted(texts, key=len)  # as sentence-transformers batches them
    workloads = {
        "alone": [[text] for text in texts[:: max(len(texts) // _ALONE, 1)]],
        "in batches": [ordered[at : at + _BATCH] for at in range(0, len(texts), _BATCH)],
    }
    for workload, calls in workloads.items():
        times: dict[str, list[float]] = {name: [] for name in sides}
        for _ in range(_ROUNDS):
            for name, side in sides.items():
                start = time.process_time()
                count = sum(len(side(call)) for call in calls)
                times[name].append(1e3 * (time.process_time() - start) / count)
        for name, own in times.items():
            print(f"{name}, {workload}: {statistics.median(own):.3g} ms of CPU time a text")


if __name__ == "__main__":
    main(*sys.argv[1:])
