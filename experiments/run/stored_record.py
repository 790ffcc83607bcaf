"""Reading `evaluation.json` back, with a check on every field that a command goes on to use."""

from pathlib import Path

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.files import blaming, read_json

FORMAT_VERSION = 1
_SECTIONS = ("metrics", "baselines", "ablations")


def read_record(path: Path) -> Json:
    stored = read_json(path)
    with blaming(path):
        record = checks.fields(stored, "the record", ("format_version", "warnings"))
        checks.choice(record["format_version"], "format_version", [FORMAT_VERSION])
        checks.texts(record["warnings"], "warnings", 0)
        for stage in (record, *checks.items(record.get("stages", []), "stages")):
            checks.text(_at(stage, "job"), "job")
            split, metric = (checks.text(_at(stage, k), k) for k in ("compared_on", "main_metric"))
            checks.number(_at(stage, "metrics", split, metric), f"metrics.{split}.{metric}")
            checks.integer(_at(stage, "data", split, "rows"), f"data.{split}.rows")
        for section in _SECTIONS:
            for row, values in checks.fields(_at(record, section), section).items():
                for name, value in checks.fields(values, f"{section}.{row}").items():
                    interval = _at(record, "intervals", section, row, name)
                    for figure in (value, *checks.items(interval, f"intervals.{section}", 2, 2)):
                        checks.number(figure, f"{section}.{row}.{name}")
    return record


def _at(value: object, *keys: str) -> object:
    for depth, key in enumerate(keys):
        value = checks.fields(value, ".".join(keys[:depth]) or "the record", [key])[key]
    return value
