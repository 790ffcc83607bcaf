"""Timing for the scripts in this folder. It imports nothing of either `tensorcode`."""

import json
import resource
import statistics
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch


def read_spec() -> dict[str, Any]:
    # cuDNN attention plans anew for each length, which would slow a peer down unfairly.
    torch.backends.cuda.enable_cudnn_sdp(False)
    spec: dict[str, Any] = json.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))
    return spec


def read_rows(path: str) -> list[Any]:
    return list(map(json.loads, Path(path).read_text(encoding="utf-8").splitlines()))


def read_extras(spec: dict[str, Any]) -> Any:
    """What our run stored beside the artifact's configuration, such as its labels."""
    manifest = Path(spec["artifact"]) / "tensorcode_config.json"
    return json.loads(manifest.read_text(encoding="utf-8"))["extras"]


def now() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def steady_rate(steps: Iterable[int], warmup: int) -> float:
    """Examples a second after `warmup` steps. `steps` does the work and yields each step's size."""
    examples, start = 0, now()
    for done, size in enumerate(steps, 1):
        examples += size
        if done == warmup:
            examples, start = 0, now()
    return examples / (now() - start)


def median_rate(call: Callable[[], object], items: int = 1, seconds: float = 2.0) -> float:
    """Items a second over repeated calls, after one that is not timed."""
    call()
    times: list[float] = []
    while sum(times) < seconds or len(times) < 3:
        start = now()
        call()
        times.append(now() - start)
    return items / statistics.median(times)


def with_peak(rate: float) -> dict[str, float]:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {"rate": rate, "peak_megabytes": peak / (2**20 if sys.platform == "darwin" else 2**10)}


def calls(call: Callable[[], object], items: int = 1, seconds: float = 2.0) -> dict[str, float]:
    return with_peak(median_rate(call, items, seconds))


def loads(load: Callable[[], object]) -> dict[str, float]:
    """Measure it last: its copies of the model would count towards any later peak."""
    return {"rate": median_rate(load, seconds=1)}


def report(**results: Any) -> None:
    print("\n" + json.dumps(results))
