"""Scene's patch mode beside the reference, on Fashion-MNIST and its ten labels."""

from collections.abc import Iterator

from ..harness import Bench, Comparison

_BATCH_SIZE = 64
_WORKLOADS = {
    "28 × 28 grey": [],
    "64 × 64 colour, 64 patches": [
        *("model.image_size=64", "model.patch_size=8", "model.in_channels=3", "model.steps=2"),
    ],
}
_CALLS = {"single": "one call", "batch": "batch", "load": "load"}


def comparisons(bench: Bench) -> Iterator[Comparison]:
    folder, steps = bench.data / "fashion_mnist", 900 if bench.on_gpu else 300
    for name, settings in _WORKLOADS.items():
        # Ours keeps its default augmentation, which the reference's loop is spared.
        run = ["tool=scene", f"data.train={folder}", f"batch_size={_BATCH_SIZE}", *settings]
        trained = bench.train(run, steps=steps, warmup=steps // 3)
        files = {"artifact": trained.results["artifact"], "fashion_mnist": folder}
        peers = bench.on_reference("scene_calls", **files, batch_size=_BATCH_SIZE, steps=6)
        yield Comparison(f"Scene, {name}: train, batch {_BATCH_SIZE}", "examples", trained, peers)
        if settings and bench.on_gpu:
            continue
        ours, peers = (
            bench.script("scene_calls", **files),
            bench.on_reference("scene_calls", **files),
        )
        for key, title in _CALLS.items():
            theirs = {peer: timing.of(key) for peer, timing in peers.items()}
            unit = "loads" if key == "load" else "records"
            yield Comparison(f"Scene, {name}: {title}", unit, ours.of(key), theirs)
        if not settings:
            arguments = f"artifact={files['artifact']}", f"input={folder}", "output=out.jsonl"
            timing = bench.command("predict", *arguments, items=1_000)
            yield Comparison("Scene: `tensorcode predict`, 1,000 images", "records", timing, {})
