"""`tensorcode predict`: one JSON line for each record, streamed."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

from omegaconf import DictConfig

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.files import replacing

from ..configuration.settings import PredictSettings
from ..configuration.targets import build
from .artifact_loading import open_artifact

_CUT = "were cut at the token limit"
_UNKNOWN = "are mostly tokens that the model does not know; see their unknown_token_share"


def run(config: DictConfig) -> None:
    settings = PredictSettings.of(config)
    output = _output(settings.output, checks.text(settings.input, "input"))
    count = cut = unknown = 0
    with ExitStack() as stack:
        file = sys.stdout
        if output:
            # A file is replaced only once every record has passed; a pipe or device is written to.
            streams = output.exists() and not output.is_file()
            path = output if streams else stack.enter_context(replacing(output))
            file = stack.enter_context(path.open("w", encoding="utf-8"))
        for prediction in predictions(settings):
            file.write(json.dumps(prediction, ensure_ascii=False) + "\n")
            count += 1
            cut += bool(prediction.get("input_truncated", prediction.get("truncated")))
            unknown += prediction.get("unknown_token_share", 0) > 0.5
    print(f"{count:,} predictions written to {output or 'standard output'}", file=sys.stderr)
    for records, finding in ((cut, _CUT), (unknown, _UNKNOWN)):
        if records:
            print(f"Note: {records:,} of {count:,} records {finding}.", file=sys.stderr)


def _output(name: str | None, source: str) -> Path | None:
    if not name:
        return None
    output = Path(name).expanduser()
    if output.is_dir() or name.endswith(os.sep):
        raise InputError(f"output {name} is a folder; name a file, such as {output / 'out.jsonl'}")
    if output.resolve() == Path(source).expanduser().resolve():
        raise InputError(f"output {output} is the input file; choose another")
    return output


def predictions(settings: PredictSettings) -> Iterator[Json]:
    _, tool, module_class = open_artifact(settings)
    records = build(settings.data, "data").unlabelled(settings.input)
    while chunk := list(islice(records, settings.batch_size)):
        for record, prediction in zip(
            chunk, module_class.predict_records(tool, chunk), strict=True
        ):
            yield prediction if record.id is None else {"id": record.id} | prediction
