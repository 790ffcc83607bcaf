"""The verifier beside transformers' Trainer, on SICK."""

import csv
from collections.abc import Iterator

from tensorcode.lightning.verifier import VerifierModule

from ..harness import Bench, Comparison
from ..parts import Workload, compare


def comparisons(bench: Bench) -> Iterator[Comparison]:
    with (bench.data / "sick" / "SICK_train.txt").open(encoding="utf-8", newline="") as file:
        rows = [
            {
                "premise": row["sentence_A"],
                "hypothesis": row["sentence_B"],
                "target": row["entailment_judgment"].lower(),
            }
            for row in csv.DictReader(file, delimiter="\t")
        ]
    sizes = (32, 840, 150) if bench.on_gpu else (32, 24, 18)
    names = "Verifier, DeBERTa-v3-small", VerifierModule.default_foundation, "Trainer"
    return compare(bench, Workload("verifier", *names, *sizes), rows[:4484])
