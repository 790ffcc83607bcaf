"""A cognitive turn and retrieval from memory, beside the reference on the same weights."""

from collections.abc import Iterator

from tensorcode.artifacts.manifest import Manifest

from ..commands import compare_commands
from ..harness import Bench, Comparison
from ..records import loaded_data, write_rows

_MEMORIES = 10_000


def _reference_prompts(bench: Bench) -> dict[str, str]:
    """Only with its wording, which the golden cases record, do both read and write the same."""
    golden = bench.data.parent / "conformance" / "chatbot-cognitive" / "artifact"
    return Manifest.read(golden).prompts if golden.is_dir() else {}


def comparisons(bench: Bench) -> Iterator[Comparison]:
    source = bench.data / "xquad_en" / "validation.json"
    data = loaded_data(bench, "tool=cognition", f"data.test={source}")
    questions = write_rows(bench, [record.inputs for record in data.unlabelled(str(source))])
    spec = {"artifact": bench.folder(), "questions": questions, "memories": _MEMORIES}
    ours = bench.script(
        "cognition_calls", bootstrap=True, prompts=_reference_prompts(bench), **spec
    )
    peers = bench.on_reference("cognition_calls", **spec)
    for key, title, unit in (
        ("turn", "one turn, the format's policy", "turns"),
        ("retrieval", f"retrieval among {_MEMORIES:,} memories", "queries"),
    ):
        differs = any(p.results["found"][key] != ours.results["found"][key] for p in peers.values())
        theirs = {name + " (other results)" * differs: p.of(key) for name, p in peers.items()}
        yield Comparison(f"Cognition: {title}", unit, ours.of(key), theirs)
    theirs = {name: timing.of("turn") for name, timing in peers.items()}
    yield Comparison("Cognition: one turn, with screening", "turns", ours.of("screened"), theirs)
    theirs = {name: timing.of("restore") for name, timing in peers.items()}
    yield Comparison("Cognition: load a session's memory", "memories", ours.of("restore"), theirs)
    rows = [r.inputs | {"target": r.target} for r in data.records("test", range(0, 80, 10))]
    yield from compare_commands(bench, "Cognition", str(spec["artifact"]), rows, None)
