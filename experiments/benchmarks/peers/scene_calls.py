"""Loading, calling and looping over a patch Scene. It runs on our package and on the reference."""

import gzip
import json
import random
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path
from typing import Any

import torch
from stopwatch import calls, loads, read_spec, report, steady_rate

from tensorcode.tools import Scene

spec = read_spec()
folder = Path(spec["fashion_mnist"])
manifest = json.loads((Path(spec["artifact"]) / "tensorcode_config.json").read_text())
extras, channels = manifest["extras"], manifest["config"]["in_channels"]


def idx(name: str, header: int) -> torch.Tensor:
    content = gzip.decompress((folder / f"train-{name}-ubyte.gz").read_bytes())
    return torch.frombuffer(bytearray(content[header:]), dtype=torch.uint8)


def load() -> Scene:
    return Scene.from_pretrained(spec["artifact"], device=spec["device"])


def predict_all(batch: list[Any]) -> Any:
    if hasattr(tool, "predict_batch"):
        return tool.predict_batch(batch)
    return [tool(one) for one in batch]


def training_steps() -> Iterator[int]:
    """The reference's way: `loss()` for each record, then one clipped AdamW step."""
    optimizer = torch.optim.AdamW(tool.train().parameters(), lr=1e-3, fused=True)
    generator = random.Random(0)
    for _ in range(spec["steps"]):
        rows = generator.sample(range(len(inputs)), spec["batch_size"])
        optimizer.zero_grad()
        torch.stack([tool.loss(inputs[row], targets[row]) for row in rows]).mean().backward()
        torch.nn.utils.clip_grad_norm_(tool.parameters(), 1.0)
        optimizer.step()
        yield len(rows)


# The images are decoded, resized and on the device before any clock starts.
grey = idx("images-idx3", 16).view(-1, 1, 28, 28)[:1024] / 255
images = torch.nn.functional.interpolate(grey, extras["image_size"]).repeat(1, channels, 1, 1)
asked = {"source_id": "image", "question": extras["question"], "candidates": extras["labels"]}
inputs = [asked | {"pixels": pixels} for pixels in images.to(spec["device"])]
names = (folder / "classes.txt").read_text().splitlines()
targets = [names[label] for label in idx("labels-idx1", 8).tolist()]
tool, fresh = load(), cycle(inputs)
if spec.get("steps"):
    rate = steady_rate(training_steps(), spec["steps"] // 3)
    tool.save_pretrained("trained")
    report(rate=rate)
else:
    with torch.no_grad():
        report(
            single=calls(lambda: tool(next(fresh)), seconds=1),
            batch=calls(lambda: predict_all(inputs[:256]), 256, seconds=1),
            load=loads(load),
        )
