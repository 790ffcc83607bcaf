"""Scene's patch mode beside the reference, on Fashion-MNIST and its ten labels."""

from collections.abc import Iterator

from ..commands import compare_commands
from ..harness import Bench, Comparison
from ..records import loaded_data

_BATCH_SIZE = 64
_WORKLOADS = {
    "28 × 28 grey": [],
    "64 × 64 colour, 64 patches": [
        *("model.image_size=64", "model.patch_size=8", "model.in_channels=3", "model.steps=2"),
    ],
}
_CALLS = {"single": "one call", "batch": "batch", "load": "load"}


def comparisons(bench: Bench) -> Iterator[Comparison]:
    folder, steps = bench.data / "fashion_mnist", 900 if bench.on_gpu else 120
    for name, settings in _WORKLOADS.items():
        # Ours keeps its default augmentation, which the reference's loop is spared.
        run = ["tool=scene", f"data.train={folder}", f"batch_size={_BATCH_SIZE}", *settings]
        trained = bench.train(run, steps=steps, warmup=steps // 3)
        files = {"artifact": trained.results["artifact"], "fashion_mnist": folder}
        peers = bench.on_reference("scene_calls", **files, batch_size=_BATCH_SIZE, steps=steps)
        yield Comparison(f"Scene, {name}: train, batch {_BATCH_SIZE}", "examples", trained, peers)
        ours, peers = (
            bench.script("scene_calls", **files),
            bench.on_reference("scene_calls", **files),
        )
        for key, title in _CALLS.items():
            theirs = {peer: timing.of(key) for peer, timing in peers.items()}
            unit = "loads" if key == "load" else "records"
            yield Comparison(f"Scene, {name}: {title}", unit, ours.of(key), theirs)
        if not settings:
            records = loaded_data(bench, "tool=scene", f"data.test={folder}").records("test")
            rows = [{"image": r.inputs["image"], "target": r.target} for r in records]
            yield from compare_commands(
                bench, f"Scene, {name}", files["artifact"], rows[:1000], "scene", tool="Scene"
            )
