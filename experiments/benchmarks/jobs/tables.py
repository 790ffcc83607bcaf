"""Decision on Banking77 and Planner on Upworthy, at their default sizes, beside the reference."""

from collections.abc import Iterator

from tensorcode.checks import Json
from tensorcode.lightning.contract import Example

from ..commands import compare_commands
from ..harness import Bench, Comparison
from ..rankers import Workload, compare_training
from ..records import loaded_data, write_rows


def comparisons(bench: Bench) -> Iterator[Comparison]:
    steps = 900 if bench.on_gpu else 90
    for work, file in (
        (Workload("Decision, 77 labels", "Decision", [], 64, steps), "banking77/train.csv"),
        (Workload("Planner, headlines", "Planner", [], 32, 2 * steps), "upworthy/train.csv.gz"),
    ):
        data = loaded_data(bench, f"tool={work.tool.lower()}", f"data.train={bench.data / file}")
        rows, held_out = (list(map(_row, data.records(split))) for split in ("train", "val"))
        training = compare_training(
            bench, work, write_rows(bench, rows), write_rows(bench, held_out[:64])
        )
        yield training
        artifact = training.ours.results["artifact"]
        yield from compare_commands(
            bench, work.title, artifact, rows[::2][:2000], "ranker", tool=work.tool
        )


def _row(record: Example) -> Json:
    if "plans" not in record.inputs:
        return record.inputs | {"target": record.target}
    tried = next(index for index, outcome in enumerate(record.target) if outcome is not None)
    observed = {
        "candidate_id": record.inputs["plans"][tried]["id"],
        "outcome": record.target[tried],
    }
    return record.inputs | {"target": observed}
