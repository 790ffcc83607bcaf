"""The transformers version in a Chatbot's `generation_config`.

We load any stamp. The public `tensorcode` package loads only that of its own transformers.
"""

import os
from importlib.metadata import version
from typing import Any

STAMP = "transformers_version"


def reader_version() -> str:
    return os.environ.get("TENSORCODE_READER_TRANSFORMERS") or version("transformers")


def restamped(config: Any, stamp: str | None = None) -> Any:
    """A tool's configuration with every Chatbot in it, at any depth, stamped for the reader."""
    if not isinstance(config, dict):
        return config
    result = {key: restamped(value, stamp) for key, value in config.items()}
    if "memory_update" in result:  # Scene's generation_config must stay as it is
        result["generation_config"][STAMP] = stamp or reader_version()
    return result
