"""The training comparison that the jobs of the standard rankers share."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from .harness import Bench, Comparison


class Workload(NamedTuple):
    title: str
    tool: str  # the name of its class
    settings: Sequence[str]
    batch_size: int
    steps: int  # a third of them are warm-up
    bf16: bool = False  # whether the reference is tried with it too


def compare_training(bench: Bench, work: Workload, train: Path, held_out: Path) -> Comparison:
    loop = {"steps": work.steps, "warmup": work.steps // 3}
    # The reference has no regularisers of its own.
    of_choices = ["loss.label_smoothing=0", "model.linear_start=false"]
    plain = ["loss.token_dropout=0", *of_choices * (work.tool != "Planner")]
    data = [f"data.train={train}", f"data.val={held_out}", f"batch_size={work.batch_size}"]
    ours = bench.train([f"tool={work.tool.lower()}", *data, *plain, *work.settings], **loop)
    spec = {"tool": work.tool, "artifact": ours.results["artifact"], "records": train}
    peers = {
        f"{name}{', bf16' * bf16}": timing
        for bf16 in {False, work.bf16}
        for name, timing in bench.on_reference(
            "ranker_loop", **spec, **loop, batch_size=work.batch_size, bf16=bf16
        ).items()
    }
    return Comparison(f"{work.title}: train, batch {work.batch_size}", "examples", ours, peers)
