"""The agent on Tiny Shakespeare beside a plain PyTorch loop, and beside transformers' generate."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tensorcode.artifacts.manifest import RECORD
from tensorcode.files import read_json

from ..commands import compare_commands
from ..harness import Bench, Comparison

_RECIPE_STEPS = 300
# Layers, heads and width; prompts a call.
_GENERATION = {
    f"{layers} × {width}, batch {batch}": ((layers, heads, width), batch)
    for layers, heads, width in ((4, 4, 128), (6, 6, 384))
    for batch in (1, 16)
}


def comparisons(bench: Bench) -> Iterator[Comparison]:
    yield from _training(bench)
    ours, theirs = (
        bench.script("gpt_generation", side=side, cases=_GENERATION)
        for side in ("ours", "transformers")
    )
    for case in _GENERATION:
        peers = {"transformers": theirs.of(case)}
        yield Comparison(f"Agent: generate, {case}", "tokens", ours.of(case), peers)


def _training(bench: Bench) -> Iterator[Comparison]:
    """Each side runs its whole recipe; the title says what loss that bought."""
    text = bench.data / "tinyshakespeare" / "input.txt"
    settings = ["experiment=shakespeare", f"data.train={text}"]
    ours = bench.train(settings, steps=_RECIPE_STEPS, warmup=_RECIPE_STEPS // 10)
    plain = bench.script("plain_gpt_loop", text=text)
    name = "plain PyTorch" + ", bf16" * plain.results["bf16"]
    yield Comparison("Agent: train, batch 32 (peer 12)", "windows", ours, {name: plain})
    record = read_json(Path(ours.results["artifact"]) / RECORD)
    loss, seconds = record["metrics"]["val"]["loss"], record["training"]["seconds"]
    task = f"Agent: train to loss {loss:.3f} (peer {plain.results['loss']:.3f})"
    yield Comparison(
        task,
        "runs",
        replace(ours, rate=1 / seconds),
        {name: replace(plain, rate=plain.results["runs"])},
    )
    yield from _commands(bench, ours.results["artifact"], text)


def _commands(bench: Bench, artifact: str, text: Path) -> Iterator[Comparison]:
    speeches = text.read_text(encoding="utf-8").split("\n\n")[:64]
    rows = [{"text": speech[:64]} for speech in speeches]
    return compare_commands(bench, "Agent", artifact, rows, None)
