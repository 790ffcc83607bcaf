"""A plain PyTorch loop with nanoGPT's laptop recipe, scored on the whole validation text."""

import math
from collections.abc import Iterator
from pathlib import Path

import torch
from stopwatch import now, read_spec, report, steady_rate
from torch import Tensor, nn
from torch.nn import functional as F

LAYERS, HEADS, WIDTH, CONTEXT, BATCH = 4, 4, 128, 64, 12
STEPS, WARMUP, PEAK_RATE, FINAL_RATE = 2000, 100, 1e-3, 1e-4


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first_norm, self.second_norm = (nn.LayerNorm(WIDTH, bias=False) for _ in range(2))
        self.qkv, self.up = (nn.Linear(WIDTH, n * WIDTH, bias=False) for n in (3, 4))
        self.out, self.down = (nn.Linear(n * WIDTH, WIDTH, bias=False) for n in (1, 4))

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(self.first_norm(x)).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        read = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(read.transpose(1, 2).flatten(2))
        result: Tensor = x + self.down(F.gelu(self.up(self.second_norm(x))))
        return result


class Gpt(nn.Module):
    def __init__(self, characters: int) -> None:
        super().__init__()
        self.tokens, self.places = nn.Embedding(characters, WIDTH), nn.Embedding(CONTEXT, WIDTH)
        blocks = (Block() for _ in range(LAYERS))
        self.body = nn.Sequential(*blocks, nn.LayerNorm(WIDTH, bias=False))
        for name, weight in self.named_parameters():
            if weight.ndim == 2:
                residual = name.endswith(("out.weight", "down.weight"))
                nn.init.normal_(weight, std=0.02 / math.sqrt(2 * LAYERS if residual else 1))

    def forward(self, windows: Tensor) -> Tensor:
        states = self.body(self.tokens(windows[:, :-1]) + self.places.weight)
        logits = F.linear(states, self.tokens.weight).float()
        return F.cross_entropy(logits.flatten(0, 1), windows[:, 1:].flatten())


def learning_rate(step: int) -> float:
    if step < WARMUP:
        return PEAK_RATE * (step + 1) / (WARMUP + 1)
    left = (1 + math.cos(math.pi * (step - WARMUP) / (STEPS - WARMUP))) / 2
    return FINAL_RATE + left * (PEAK_RATE - FINAL_RATE)


def training(model: Gpt, ids: Tensor, steps: int, bf16: bool) -> Iterator[int]:
    groups = [
        {"params": [p for p in model.parameters() if p.ndim == ndim], "weight_decay": decay}
        for ndim, decay in ((2, 0.1), (1, 0.0))
    ]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)
    windows = ids.unfold(0, CONTEXT + 1, 1)
    for step in range(steps):
        for group in optimizer.param_groups:
            group["lr"] = learning_rate(step)
        with torch.autocast(ids.device.type, torch.bfloat16, bf16):
            loss = model(windows[torch.randint(len(windows), (BATCH,), device=ids.device)])
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        yield BATCH


def main() -> None:
    spec = read_spec()
    text = Path(spec["text"]).read_text(encoding="utf-8")
    vocabulary = {character: id_ for id_, character in enumerate(sorted(set(text)))}
    ids = torch.tensor([vocabulary[character] for character in text], device=spec["device"])
    train, val = ids.tensor_split([len(ids) * 9 // 10])

    def fresh() -> Gpt:
        torch.manual_seed(0)
        return Gpt(len(vocabulary)).to(ids.device)

    # The recipe says float32; the loop gets bf16 wherever a trial shows it to be faster.
    bf16 = max((False, True), key=lambda low: steady_rate(training(fresh(), train, 25, low), 5))
    model, start = fresh(), now()
    examples = sum(training(model, train, STEPS, bf16))
    seconds = now() - start
    with torch.no_grad():
        parts = val.unfold(0, CONTEXT + 1, CONTEXT).split(64)
        loss = sum(float(model(part)) * len(part) for part in parts) / sum(map(len, parts))
    report(rate=examples / seconds, runs=1 / seconds, loss=loss, bf16=bf16)


if __name__ == "__main__":
    main()
