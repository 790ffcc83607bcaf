"""`tensorcode benchmark`: run the chosen jobs and print one table."""

import shutil
import sys
import tempfile
from dataclasses import asdict
from importlib import import_module
from pathlib import Path

from omegaconf import DictConfig

from tensorcode import checks
from tensorcode.errors import NotFoundError
from tensorcode.files import write_json

from ..hardware import device_type
from ..reports.card import markdown_table
from ..settings import resolved
from .harness import Bench, Comparison, Timing

JOBS = Path(__file__).parent / "jobs"
_HEADER = [
    *("Task", "Unit", "Ours /s", "Best peer", "Peer /s", "Ratio"),
    *("Whole s (peer)", "Peak MB (peer)", "Matrix rate"),
]


def run(config: DictConfig) -> None:
    settings = resolved(config)
    available = sorted(path.stem for path in JOBS.glob("[!_]*.py"))
    jobs = [checks.choice(job, "jobs", available) for job in settings["jobs"] or available]
    reference = settings["reference"] and shutil.which(settings["reference"])
    if settings["reference"] and not reference:
        raise NotFoundError(f"reference={settings['reference']} is not a program")
    comparisons = []
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(
            Path(settings["data_dir"]).resolve(),
            device_type(settings),
            Path(scratch),
            reference and str(Path(reference).absolute()),
        )
        for job in jobs:
            for comparison in import_module(f".jobs.{job}", __package__).comparisons(bench):
                comparisons.append(comparison)
                print(" | ".join(_row(comparison)), file=sys.stderr, flush=True)
                if settings["output"]:
                    write_json(settings["output"], [asdict(one) for one in comparisons])
    print(markdown_table(_HEADER, map(_row, comparisons)))


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _row(comparison: Comparison) -> list[str]:
    ours, peers = comparison.ours, comparison.peers
    name = max(peers, key=lambda name: peers[name].rate, default="")
    peer: Timing | None = peers.get(name)

    def beside(field: str) -> str:
        theirs = f" ({_figure(getattr(peer, field))})" if peer else ""
        return _figure(getattr(ours, field)) + theirs

    share = ours.results.get("matrix_share")
    return [
        *(comparison.task, comparison.unit, _figure(ours.rate), name),
        *((_figure(peer.rate), f"{_figure(ours.rate / peer.rate)}×") if peer else ("", "")),
        *(beside("seconds"), beside("peak_megabytes"), f"{share:.1%}" if share else ""),
    ]
