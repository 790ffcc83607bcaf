"""The verifier beside transformers' Trainer, on SICK."""

from collections.abc import Iterator

from tensorcode.lightning.verifier import VerifierModule

from ..harness import Bench, Comparison
from ..parts import Workload, compare
from ..records import loaded_data


def comparisons(bench: Bench) -> Iterator[Comparison]:
    data = loaded_data(bench, "tool=verifier", f"data.test={bench.data}/sick/SICK_train.txt")
    rows = [
        record.inputs | {"target": record.target} for record in data.records("test", range(4484))
    ]
    sizes = (32, 840, 4000) if bench.on_gpu else (32, 36, 1000)
    names = "Verifier, DeBERTa-v3-small", VerifierModule.default_foundation, "Trainer"
    return compare(bench, Workload("verifier", *names, *sizes), rows)
