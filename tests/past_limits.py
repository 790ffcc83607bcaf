"""Goes past each limit, with little memory and time to spare, and prints the refusals as JSON."""

import gzip
import json
import resource
import struct
import time
import zlib
from pathlib import Path

import torch

from tensorcode import limits
from tensorcode.agent import Agent, CharTokenizer, GPTModel
from tensorcode.datamodules.reading import Source
from tensorcode.errors import InputError
from tensorcode.experiments.processes.placement import ranks_to_start
from tensorcode.files import read_json
from tensorcode.tools import Scene, load_tool
from tensorcode.training import evaluate_calibration
from tests.ranking import INPUTS, ranker
from tests.stored import RELEASES

SPARE_BYTES, SPARE_SECONDS = 400 * 2**20, 15
cross = load_tool(RELEASES[0] / "cross")


def read(name, content):
    Path(name).write_bytes(content)
    for _ in Source(name).rows(None):
        pass


def sparse_file(size):
    with Path("large.json").open("wb") as file:
        file.truncate(size)
    return file.name


def named(key, count, text="a"):
    return [{key: str(number), "text": text} for number in range(count)]


def png_header(width, height):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    size = struct.pack(">2I5B", width, height, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR" + size) + chunk(b"IDAT")


def scene(**config):
    return Scene({"vocabulary": ["a"]} | config)


def agent(layers=1, **config):
    return Agent(GPTModel(4, 8, 2, 8, layers, 8), CharTokenizer(), config=config)


#: Each is given its limit plus one.
PAST = {
    "MAX_NESTING": lambda n: read("deep.jsonl", b'{"a": ' + b"[" * n**3),
    "MAX_RECORD_BYTES": lambda n: read("long.txt", b"a" * n),
    "MAX_JSON_FILE_BYTES": lambda n: read_json(sparse_file(n)),
    "MAX_EXPANSION": lambda n: read("bomb.txt.gz", gzip.compress(b"a" * 2**20 + b"\n") * n),
    "MAX_TEXT_CHARACTERS": lambda n: ranker()(INPUTS | {"question": "a" * n}),
    "MAX_CANDIDATES": lambda n: ranker()(INPUTS | {"hypotheses": named("id", n)}),
    "MAX_SOURCES": lambda n: ranker()(INPUTS | {"evidence": named("source_id", n)}),
    "MAX_CROSS_TOKENS": lambda n: cross(
        INPUTS | {"question": "a " * 100, "hypotheses": named("id", n // 100)}
    ),
    "MAX_IMAGE_PIXELS": lambda n: scene().read_image(png_header(10_000, n // 10_000 + 1)),
    "MAX_IMAGE_SIDE": lambda n: scene(patch_size=n),
    "MAX_DIMENSIONS": lambda n: ranker(dimensions=n),
    "MAX_SLOTS": lambda n: ranker(slots=n),
    "MAX_STEPS": lambda n: ranker(steps=n),
    "MAX_LAYERS": agent,
    "MAX_TOKENS": lambda n: ranker(max_tokens=n),
    "MAX_TURNS": lambda n: agent(max_turns=n),
    "MAX_BINS": lambda n: evaluate_calibration(torch.eye(2), torch.arange(2), n_bins=n),
    "MAX_DEVICES": lambda n: ranks_to_start({"devices": n, "accelerator": "cpu", "num_nodes": 1}),
}

if __name__ == "__main__":
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + SPARE_BYTES,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + SPARE_SECONDS,) * 2)
    refusals = {}
    for name, attempt in PAST.items():
        try:
            attempt(getattr(limits, name) + 1)
        except InputError as error:
            refusals[name] = str(error)
    print(json.dumps(refusals))
