"""Runs each contender in a process of its own, and holds what was measured."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tensorcode.checks import Json
from tensorcode.errors import RunError

PEERS = Path(__file__).parent / "peers"
# A child inherits its parent's peak memory, so a small process stands between.
_PEAK_OF_COMMAND = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[1:])
print("\\n", resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)
sys.exit(status)"""
_TIMED_RUN = """
from tensorcode.experiments.processes.interpreter import tune_interpreter
tune_interpreter()
from tensorcode.experiments.benchmarks.timed_run import main
main()"""


@dataclass
class Timing:
    rate: float  # steady, in the comparison's unit a second
    seconds: float | None  # of the whole process: imports, preparation, capture and saving included
    peak_megabytes: float | None  # resident
    results: Json = field(default_factory=dict)  # all that the process reported

    def of(self, name: str) -> "Timing":
        """One of several things that the process measured, with the peak until then."""
        measured = self.results[name]
        return Timing(measured["rate"], None, measured.get("peak_megabytes"))

    def whole(self, items: int) -> "Timing":
        """With the rate of the process from its start to its end."""
        assert self.seconds is not None
        return replace(self, rate=items / self.seconds)


@dataclass
class Comparison:
    task: str  # such as "Train retrieval, MiniLM, batch 64"
    unit: str  # such as "examples"
    ours: Timing
    peers: dict[str, Timing]


@dataclass
class Bench:
    """What a job's `comparisons(bench)` works with."""

    data: Path  # public data sets in their publishers' layouts
    device: str  # "cpu" or "cuda"
    scratch: Path
    reference: str | None  # an interpreter that has the reference installed

    @property
    def on_gpu(self) -> bool:
        return self.device == "cuda"

    def folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def train(self, overrides: Sequence[str], *, steps: int, warmup: int) -> Timing:
        """The real `tensorcode train`. `results["artifact"]` is the folder that it exported."""
        settings = [
            *overrides,
            f"output_dir={self.folder()}",
            f"data.cache_dir={self.folder()}",
            f"trainer.accelerator={self.device}",
            f"trainer.max_steps={steps}",
            "trainer.max_epochs=null",
            "trainer.check_val_every_n_epoch=1000000",
        ]
        spec = {"overrides": settings, "warmup": warmup}
        timing = self._with_spec([sys.executable, "-c", _TIMED_RUN], spec)
        assert timing.seconds is not None
        # Without the time and memory that it took to count the arithmetic afterwards.
        seconds, peak = timing.results["extra_seconds"], timing.results["peak_megabytes"]
        return replace(timing, seconds=timing.seconds - seconds, peak_megabytes=peak)

    def script(self, name: str, **spec: Any) -> Timing:
        """Run `peers/<name>.py` in our environment. Its spec also has `device`."""
        return self._with_spec([sys.executable, str(PEERS / f"{name}.py")], spec)

    def on_reference(self, name: str, **spec: Any) -> dict[str, Timing]:
        """Run it under the reference's interpreter, if there is one; the result suits `peers`."""
        if self.reference is None:
            return {}
        return {"reference": self._with_spec([self.reference, str(PEERS / f"{name}.py")], spec)}

    def command(self, *arguments: str, items: int = 1, status: int = 0) -> Timing:
        """A whole `tensorcode` command, start-up included, which has to end with `status`."""
        timing, _ = self._run([sys.executable, "-m", "tensorcode.experiments", *arguments], status)
        return timing.whole(items)

    def _with_spec(self, command: list[str], spec: Json) -> Timing:
        path = self.folder() / "spec.json"
        path.write_text(json.dumps(spec | {"device": self.device}, default=str), encoding="utf-8")
        timing, output = self._run([*command, str(path)])
        timing.results = json.loads(output.splitlines()[-1])
        timing.rate = timing.results.get("rate", 0.0)
        return timing

    def _run(self, command: list[str], status: int = 0) -> tuple[Timing, str]:
        folder, start = self.folder(), time.perf_counter()
        measured = [sys.executable, "-S", "-c", _PEAK_OF_COMMAND, *command]
        result = subprocess.run(measured, capture_output=True, text=True, cwd=folder)
        if result.returncode != status:
            raise RunError(f"{' '.join(command)} failed:\n{result.stderr[-3000:]}")
        peak = int(result.stderr.split()[-1]) / (2**20 if sys.platform == "darwin" else 2**10)
        return Timing(0.0, time.perf_counter() - start, peak), result.stdout
