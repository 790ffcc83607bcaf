"""`tensorcode predict`: one JSON line for each record, streamed."""

import json
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

from omegaconf import DictConfig

from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.files import replacing

from .opening import open_artifact
from .settings import build, resolved


def run(config: DictConfig) -> None:
    settings = resolved(config)
    output = settings["output"] and Path(settings["output"]).expanduser()
    if output and output.resolve() == Path(settings["input"]).expanduser().resolve():
        raise InputError(f"output {output} is the input file; choose another")
    count = 0
    with ExitStack() as stack:
        file = sys.stdout
        if output:
            # A file is replaced only once every record has passed; a pipe or device is written to.
            streams = output.exists() and not output.is_file()
            path = output if streams else stack.enter_context(replacing(output))
            file = stack.enter_context(path.open("w", encoding="utf-8"))
        for count, prediction in enumerate(_predictions(settings), 1):  # noqa: B007
            file.write(json.dumps(prediction, ensure_ascii=False) + "\n")
    print(f"{count:,} predictions written to {output or 'standard output'}", file=sys.stderr)


def _predictions(settings: Json) -> Iterator[Json]:
    _, tool, module_class = open_artifact(settings)
    records = build(settings["data"], "data").unlabelled(settings["input"])
    while chunk := list(islice(records, settings["batch_size"])):
        for record, prediction in zip(
            chunk, module_class.predict_records(tool, chunk), strict=True
        ):
            yield prediction if record.id is None else {"id": record.id} | prediction
