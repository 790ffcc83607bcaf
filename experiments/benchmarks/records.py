"""Benchmark data: read as a run reads it, then written plainly so that all sides get the same."""

import json
from collections.abc import Iterable
from pathlib import Path

from tensorcode.checks import Json
from tensorcode.lightning.contract import ToolData

from ..configuration.invocation import Invocation
from ..configuration.settings import resolved
from ..configuration.targets import build
from .harness import Bench


def loaded_data(bench: Bench, *overrides: str) -> ToolData:
    """The records as a run with these settings reads and splits them."""
    invocation = Invocation.parse("train", [*overrides, f"data.cache_dir={bench.folder()}"])
    data: ToolData = build(resolved(invocation.compose())["data"], "data")
    data.load_records()
    return data


def write_rows(bench: Bench, rows: Iterable[Json]) -> Path:
    path = bench.folder() / "rows.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def hotpotqa_rows(bench: Bench, name: str = "train.json.gz") -> list[Json]:
    """Questions with their paragraphs as hypotheses, and a target that the gold ones share."""
    data = loaded_data(bench, "tool=investigator", f"data.test={bench.data}/hotpotqa/{name}")
    return [record.inputs | {"target": record.target} for record in data.records("test")]
