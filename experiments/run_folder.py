"""A run's `output_dir`: it holds one run, and the same command goes on with that run."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path

import yaml

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.files import read_json, replacing, write_json, write_text
from tensorcode.lightning.checkpoints import LAST

FORMAT_VERSION = 1
# Settings that say where and how a run works, not what it computes. They may change on resuming.
_FREE = {
    "": "output_dir logger gates export checkpoint micro_batch_size cuda_graphs",
    "trainer": "accelerator devices num_nodes strategy precision log_every_n_steps "
    "enable_progress_bar profiler",
    "data": "train val test folder cache_dir num_workers micro_batch_size",
    "module": "cuda_graphs optimizer",
}


class RunFolder:
    def __init__(self, path: str) -> None:
        self.path = Path(path).expanduser()
        self.checkpoints = self.path / "checkpoints"
        self.last_checkpoint = self.checkpoints / LAST
        self.artifact = self.path / "artifact"
        self.report = self.path / "report.html"
        self._identity = self.checkpoints / "run.json"

    def check_usable(self, settings: Json, contents: Json) -> None:
        """Refuse a folder that holds the results of other settings, data or starting weights."""
        if self.path.is_file():
            raise InputError(f"output_dir {self.path} is a file; name a folder")
        has_results = any(self.checkpoints.glob("*.ckpt")) or self.artifact.exists()
        if not self._identity.is_file():
            if has_results or (self.path / "config.yaml").exists():
                raise InputError(
                    f"{self.path} holds files that this run would overwrite. Choose another "
                    "output_dir, or move them away."
                )
        elif has_results and (
            changed := checks.differences(read_json(self._identity), _identity(settings, contents))
        ):
            listed = "".join(f"\n  {line}" for line in changed[:12])
            raise InputError(
                f"{self.path} holds a run that differs from this one:{listed}\n"
                "Choose another output_dir, or delete this one to start over."
            )

    def claim(self, settings: Json, contents: Json) -> None:
        write_json(self._identity, _identity(settings, contents))
        write_text(
            self.path / "config.yaml", yaml.safe_dump(settings, allow_unicode=True, sort_keys=False)
        )

    def write_metrics(self, history: Sequence[Mapping[str, float]]) -> None:
        columns = list(dict.fromkeys(name for row in history for name in row))
        with replacing(self.path / "metrics.csv") as scratch, scratch.open("w", newline="") as file:
            writer = csv.DictWriter(file, columns)
            writer.writeheader()
            writer.writerows(history)


def _identity(settings: Json, contents: Json) -> Json:
    def kept(section: Json, name: str) -> Json:
        return {key: value for key, value in section.items() if key not in _FREE[name].split()}

    sections = {name: kept(settings[name], name) for name in _FREE if name}
    identity: Json = checks.plain(kept(settings, "") | sections | {"contents": contents})
    return identity | {"format_version": FORMAT_VERSION}
