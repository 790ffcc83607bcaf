"""What each kind of export supplies, and how its results are held against the tool's."""

import json
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from tensorcode.checks import Json
from tensorcode.errors import RunError
from tensorcode.lightning.base import Scored, as_arrays
from tensorcode.lightning.contract import Evaluation, Example
from tensorcode.networks.batches import Batch

#: A loaded export: the `Model` of one of the runners.
Runner = Callable[[list[Any]], list[Json]]
#: How far a float32 result may lie from the tool's, as a share of its range where that is over 1.
TOLERANCE = 1e-3
# An int8 model's results have to point the same way as the tool's, by this cosine on average.
_LEAST_COSINE = 0.9
_AT_ONCE = 32
_SHORT = 100  # characters; below this, a call costs more than padding does
_AWKWARD = ("Why?", "STRAßE İstanbul ΟΔΟΣ ﬁn, naïve 你好 🙂 a_b 3.14 ½", "  two\tlines\nhere ")


@dataclass
class MadeUp:
    inputs: Json
    target: Any = None
    place: str = "a made-up record"
    id: str | None = None


class Target:
    """One kind of tool in one format."""

    #: The module in `runners` that loads it.
    runner: ClassVar[str]
    #: What the card calls it, and what its snippet needs installed.
    title: ClassVar[str]
    needs = "onnxruntime tokenizers numpy"
    #: Whether int8 takes the closer way, and not the faster one.
    int8_by_blocks: ClassVar[bool] = True

    def __init__(self, module: Any) -> None:
        self.module, self.tool = module, module.tool

    def write(self, folder: Path) -> None:
        raise NotImplementedError

    def item(self, record: Example) -> Any:
        """A record as the runner takes it."""
        raise NotImplementedError

    def expected(self, records: Sequence[Example]) -> list[Json]:
        """The tool's own results, under the runner's names."""
        raise NotImplementedError

    def made_up(self) -> list[Json]:
        """Inputs of many shapes. The first is the card's example, and none holds training text."""
        raise NotImplementedError

    def scored(self, results: list[Json], batch: Batch) -> Scored:
        """What the module's `score_batch` gives, from the runner's results."""
        raise NotImplementedError

    def notes(self) -> list[str]:
        """Sentences for the card."""
        return []

    def results(self, run: Runner, records: Sequence[Example]) -> list[Json]:
        return in_batches(run, list(map(self.item, records)))

    def evaluate(self, run: Runner, split: str) -> Evaluation:
        """The module's own metrics, on what the runtime makes of the records' texts."""
        data, parts = self.module.data, []
        results = self.results(run, list(data.records(split)))
        for step in data.evaluation_steps(split):
            scored = self.scored([results[row] for row in step.rows], step.batches[0])
            parts.append(as_arrays(scored) | {"row": step.rows})
        found: Evaluation = self.module.gathered(parts, split, shared=False)
        return found

    def match(self, run: Runner, records: Sequence[Example], exact: bool) -> Json:
        """Raise unless the runtime gives the tool's results, and else say how closely it does."""
        pairs = list(zip(self.results(run, records), self.expected(records), strict=True))
        gaps = [largest_gap(*pair) for pair in pairs]
        if exact and not gaps[worst := int(np.argmax(gaps))] <= TOLERANCE:
            raise mismatch(f"differs from the tool by {gaps[worst]:.3g} on {records[worst].place}")
        if not exact and not np.mean([_cosine(*pair) for pair in pairs]) >= _LEAST_COSINE:
            raise mismatch("is far from the tool once it is quantised; leave `quantize` out")
        same = [_choices(found, wanted) == _choices(wanted, wanted) for found, wanted in pairs]
        chooses = {"same_choices": sum(same)} if _choices(pairs[0][1], pairs[0][1]) else {}
        return {"rows": len(pairs), "largest_difference": max(gaps)} | chooses


def mismatch(finding: str) -> RunError:
    return RunError(f"the exported model {finding}. Nothing was exported.")


def in_batches(run: Runner, items: Sequence[Any]) -> list[Json]:
    """Items of like length go together, which spares padding."""
    sizes = [len(json.dumps(item)) + _SHORT for item in items]
    groups: list[list[int]] = []
    for row in sorted(range(len(items)), key=sizes.__getitem__):
        if not groups or len(groups[-1]) == _AT_ONCE or sizes[row] > 1.5 * sizes[groups[-1][0]]:
            groups.append([])
        groups[-1].append(row)
    results: dict[int, Json] = {}
    for rows in groups:
        results.update(zip(rows, run([items[row] for row in rows]), strict=True))
    return [results[row] for row in range(len(items))]


def _numbers(found: Json, wanted: Json) -> list[tuple[Any, Any]]:
    names = [name for name, value in wanted.items() if np.asarray(value).dtype.kind == "f"]
    return [(np.ravel(found[n]), np.ravel(wanted[n])) for n in names if np.size(wanted[n])]


def _choices(found: Json, wanted: Json) -> Json:
    names = (n for n, v in wanted.items() if np.asarray(v).dtype.kind != "f" or not np.size(v))
    return {name: found[name] for name in names}


def largest_gap(found: Json, wanted: Json) -> float:
    gaps = [np.abs(a - b).max() / max(np.abs(b).max(), 1) for a, b in _numbers(found, wanted)]
    return float(np.max(gaps))


def _cosine(found: Json, wanted: Json) -> float:
    ours, theirs = map(np.concatenate, zip(*_numbers(found, wanted), strict=True))
    return float(ours @ theirs / (np.linalg.norm(ours) * np.linalg.norm(theirs) + 1e-30))


def made_up_texts(words: Sequence[str], limit: int) -> list[str]:
    """Awkward ones, and some drawn from a tokenizer's words. The last is over the limit."""
    draw = random.Random(0).choices
    drawn = (" ".join(draw(words, k=count)) for count in (1, 2, 3, 5, 8, 13, 21, min(limit, 600)))
    return ["Your text here", *_AWKWARD, *(f"{text} ." for text in drawn)]


@contextmanager
def replaced(owner: object, **attributes: Any) -> Iterator[None]:
    """Methods or fields of one object, for the length of the block."""
    before = dict(vars(owner))
    vars(owner).update(attributes)
    try:
        yield
    finally:
        for name in attributes:
            del vars(owner)[name]
        vars(owner).update({name: before[name] for name in attributes if name in before})
