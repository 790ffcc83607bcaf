"""The DataModule of `experiment=tool_use`."""

import json
from pathlib import Path
from typing import Any

from tensorcode import checks
from tensorcode.files import PathLike, write_text

from ..agent import AgentDataModule
from .generator import traces


class ToolTracesDataModule(AgentDataModule):
    """Writes `train.jsonl`, `val.jsonl` and `test.jsonl` into `folder` unless they are there."""

    def __init__(
        self, folder: PathLike, train_rows: int, held_out_rows: int, **options: Any
    ) -> None:
        super().__init__(**options)
        held_out = checks.integer(held_out_rows, "data.held_out_rows")
        sizes = {
            "train": checks.integer(train_rows, "data.train_rows"),
            "val": held_out,
            "test": held_out,
        }
        for split, size in sizes.items():
            path = Path(folder).expanduser() / f"{split}.jsonl"
            if not path.exists():
                write_text(path, "".join(f"{json.dumps(row)}\n" for row in traces(split, size)))

    def notes(self) -> list[str]:
        note = (
            "The data is synthetic, from templates over six toy tools. Validation and test each "
            "have wordings and argument values of their own, but mostly the words of training."
        )
        return [note, *super().notes()]
