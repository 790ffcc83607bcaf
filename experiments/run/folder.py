"""A run's `output_dir`: it holds one run, and the same command goes on with that run."""

import csv
import re
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import yaml

from tensorcode import checks
from tensorcode.artifacts.folder import locked
from tensorcode.artifacts.manifest import MANIFEST, RECORD, Manifest
from tensorcode.artifacts.verification import verified_files
from tensorcode.checks import Json
from tensorcode.errors import InputError, RunError, TensorCodeError
from tensorcode.files import blaming, read_json, replacing, write_json, write_text

from .stored_record import read_record

FORMAT_VERSION = 2
# What may change when a run goes on: where it works and reports, and the paths of whatever is
# compared by content.
_FREE = {
    "": "output_dir logger gates export checkpoint micro_batch_size cuda_graphs "
    "foundation foundation_revision init_from teacher allow_forgetting abstain "
    "export_format quantize",
    "trainer": "accelerator devices num_nodes strategy log_every_n_steps enable_progress_bar "
    "profiler max_time",
    "data": "train val test corpus teacher folder cache_dir num_workers micro_batch_size",
    "module": "cuda_graphs abstain",
}
_LISTED_DIFFERENCES = 12
_IS_UNSET = re.compile(r": None → (\{\}|\[\])$")


class RunFolder:
    def __init__(self, path: str) -> None:
        self.path = Path(path).expanduser()
        self.checkpoints = self.path / "checkpoints"
        self.artifact = self.path / "artifact"
        self.config = self.path / "config.yaml"
        self.metrics = self.path / "metrics.csv"
        self.record = self.path / RECORD
        self.report = self.path / "report.html"
        self.untrained = self.checkpoints / "untrained.json"
        self.row_scores = self.path / ".row_scores.npy"
        self._lock = self.path / ".run.lock"
        self._claim = self.path / ".run.json"

    @contextmanager
    def held(self, identity: Json) -> Iterator[None]:
        """Keep other runs out; refuse results of other settings, data or starting weights."""
        if self.path.is_file():
            raise InputError(f"output_dir {self.path} is a file; name a folder")
        with ExitStack() as stack:
            is_new, had_lock = not self.path.exists(), self._lock.exists()
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(locked(self._lock, wait=False))
            except BlockingIOError:
                raise RunError(
                    f"another run is working in {self.path}. Wait for it, or choose another "
                    "output_dir."
                ) from None
            stack.callback(self._leave_as_found, is_new, had_lock)
            self._require_own(identity)
            yield

    def _leave_as_found(self, is_new: bool, had_lock: bool) -> None:
        """A run that never began leaves nothing behind."""
        with suppress(OSError):
            if not (had_lock or self._claim.exists()):
                self._lock.unlink()
            if is_new:
                self.path.rmdir()

    def is_claimed(self) -> bool:
        return self._claim.exists() or self.checkpoints.exists()

    def _has_results(self) -> bool:
        return (
            any(self.checkpoints.glob("*.ckpt")) or self.artifact.exists() or self.record.exists()
        )

    def began_under_0_2(self) -> bool:
        if not (self._claim.is_file() and self._has_results()):
            return False
        return checks.fields(self._claimed()["identity"], "identity").get("format_version") == 1

    def _require_own(self, identity: Json) -> None:
        if not self._claim.is_file():
            others = self.config, self.metrics, self.report, self.path / MANIFEST
            if self._has_results() or any(path.exists() for path in others):
                raise InputError(
                    f"{self.path} holds files that this run would overwrite. Choose another "
                    "output_dir, or move them away."
                )
        elif self._has_results() and (changed := _changes(self._claimed()["identity"], identity)):
            listed = "".join(f"\n  {line}" for line in changed[:_LISTED_DIFFERENCES])
            raise InputError(
                f"{self.path} holds a run that differs from this one:{listed}\n"
                "Choose another output_dir, or delete this one to start over."
            )

    def _claimed(self) -> Json:
        stored = read_json(self._claim)
        with blaming(self._claim):
            return checks.fields(stored, "the file", ("id", "identity"))

    def claim(self, settings: Json, identity: Json) -> str:
        """Note what runs here. The returned id stays the same when the run is resumed."""
        run_id: str = self._claimed()["id"] if self._has_results() else uuid.uuid4().hex[:12]
        write_json(self._claim, {"id": run_id, "identity": identity})
        write_text(self.config, yaml.safe_dump(settings, allow_unicode=True, sort_keys=False))
        return run_id

    def finished_record(self, exported: bool) -> Json | None:
        path = self.artifact / RECORD if exported else self.record
        return read_record(path) if path.is_file() else None

    def require_whole_artifact(self) -> None:
        """It is never replaced unasked, as the user may have changed it on purpose."""
        try:
            verified_files(self.artifact, Manifest.read(self.artifact))
            read_record(self.artifact / RECORD)
        except TensorCodeError as error:
            raise RunError(
                f"{error}\nDelete {self.artifact}, and the same command exports it again."
            ) from None

    def write_metrics(self, history: Sequence[Mapping[str, float]]) -> None:
        columns = list(dict.fromkeys(name for row in history for name in row))
        with replacing(self.metrics) as scratch, scratch.open("w", newline="") as file:
            writer = csv.DictWriter(file, columns)
            writer.writeheader()
            writer.writerows(history)


def run_identity(settings: Json, contents: Json, as_in_0_2: bool) -> Json:
    """All that decides what a run computes."""

    def kept(section: Json, name: str) -> Json:
        return {key: value for key, value in section.items() if key not in _FREE[name].split()}

    sections = {name: kept(settings[name], name) for name in _FREE if name}
    identity: Json = checks.plain(kept(settings, "") | sections | {"contents": contents})
    return identity | {"format_version": 1 if as_in_0_2 else FORMAT_VERSION}


def _changes(before: Json, after: Json) -> list[str]:
    """Without those that `data` and `module` only repeat, as `data.seed` does `seed`."""
    # A setting that a later release added counts once it is set.
    lines = [line for line in checks.differences(before, after) if not _IS_UNSET.search(line)]
    return [line for line in lines if line.partition(".")[2] not in lines]
