"""The `documents` setting of `chat` and `predict`."""

import sys

from tensorcode import checks
from tensorcode.errors import InputError


def open_documents(tool: object, folder: object) -> None:
    if folder is None:
        return
    if not (investigator := getattr(tool, "investigator", None)):
        raise InputError("documents needs a cognitive Chatbot; `tensorcode assemble` makes one")
    print(investigator.use_documents(checks.text(folder, "documents")).summary(), file=sys.stderr)
