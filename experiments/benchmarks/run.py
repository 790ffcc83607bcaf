"""`tensorcode benchmark`: run the chosen jobs and print one table."""

import shutil
import sys
import tempfile
from collections import defaultdict
from dataclasses import asdict
from importlib import import_module
from itertools import chain, product
from pathlib import Path

from omegaconf import DictConfig

from tensorcode import checks
from tensorcode.errors import NotFoundError
from tensorcode.files import write_json

from ..configuration.settings import resolved
from ..processes.hardware import device_type
from ..reports.card import markdown_table
from .harness import Bench, Comparison
from .table import HEADER, row_of

JOBS = Path(__file__).parent / "jobs"


def run(config: DictConfig) -> None:
    settings = resolved(config)
    available = sorted(path.stem for path in JOBS.glob("[!_]*.py"))
    jobs = [checks.choice(job, "jobs", available) for job in settings["jobs"] or available]
    reference = settings["reference"] and shutil.which(settings["reference"])
    if settings["reference"] and not reference:
        raise NotFoundError(f"reference={settings['reference']} is not a program")
    rounds = range(checks.integer(settings["rounds"], "rounds"))
    results: dict[tuple[str, int], list[Comparison]] = defaultdict(list)
    for job, _ in product(jobs, rounds):
        with tempfile.TemporaryDirectory() as scratch:
            bench = Bench(
                Path(settings["data_dir"]).resolve(),
                device_type(settings["accelerator"]),
                Path(scratch),
                reference and str(Path(reference).absolute()),
            )
            comparisons = import_module(f".jobs.{job}", __package__).comparisons(bench)
            for place, comparison in enumerate(comparisons):
                results[job, place].append(comparison)
                print(" | ".join(row_of([comparison])), file=sys.stderr, flush=True)
                if settings["output"]:
                    every = chain.from_iterable(results.values())
                    write_json(settings["output"], list(map(asdict, every)))
    print(markdown_table(HEADER, map(row_of, results.values())))
