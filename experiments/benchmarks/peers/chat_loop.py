"""The reference's way to train a Chatbot: `loss_batch` on rows of like length, clipped AdamW."""

from collections.abc import Iterator
from itertools import cycle, islice

import torch
from stopwatch import read_rows, read_spec, report, steady_rate

from tensorcode.tools import Chatbot

spec = read_spec()
rows = read_rows(spec["pairs"])
rows.sort(key=lambda row: len(row["input"]))
size = spec["batch_size"]
batches = [rows[start : start + size] for start in range(0, len(rows), size)]
bot = Chatbot.from_pretrained(spec["artifact"], device=spec["device"]).train()
optimizer = torch.optim.AdamW(bot.parameters(), lr=1e-4, fused=True)


def steps() -> Iterator[int]:
    for batch in islice(cycle(batches), spec["steps"]):
        prompts = [f"user: {row['input']}" for row in batch]
        optimizer.zero_grad()
        with torch.autocast(spec["device"], torch.bfloat16, spec["bf16"]):
            loss = bot.loss_batch(prompts, [row["target"] for row in batch])
        loss.backward()
        torch.nn.utils.clip_grad_norm_(bot.parameters(), 1.0)
        optimizer.step()
        yield len(batch)


rate = steady_rate(steps(), spec["warmup"])
bot.save_pretrained("trained")
report(rate=rate)
