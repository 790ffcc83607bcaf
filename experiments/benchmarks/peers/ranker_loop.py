"""The reference's way to train a ranker: `loss()` for each record, then one clipped AdamW step."""

import random
from collections.abc import Iterator

import torch
from stopwatch import read_extras, read_rows, read_spec, report, steady_rate

from tensorcode import tools

spec = read_spec()
records = read_rows(spec["records"])
if labels := read_extras(spec).get("labels"):
    records = [record | {"hypotheses": labels} for record in records]
tool = getattr(tools, spec["tool"]).from_pretrained(spec["artifact"], device=spec["device"]).train()
optimizer = torch.optim.AdamW(tool.parameters(), lr=1e-4, fused=True)
generator = random.Random(0)


def steps() -> Iterator[int]:
    for _ in range(spec["steps"]):
        batch = generator.sample(records, spec["batch_size"])
        optimizer.zero_grad()
        with torch.autocast(spec["device"], torch.bfloat16, spec["bf16"]):
            losses = [
                tool.loss({k: v for k, v in record.items() if k != "target"}, record["target"])
                for record in batch
            ]
        torch.stack(losses).mean().backward()
        torch.nn.utils.clip_grad_norm_(tool.parameters(), 1.0)
        optimizer.step()
        yield len(batch)


rate = steady_rate(steps(), spec["warmup"])
tool.save_pretrained("trained")
report(rate=rate)
