"""The Chatbot on FLAN-T5-small beside the reference and Seq2SeqTrainer, on HotpotQA."""

from collections.abc import Iterator
from itertools import islice

from tensorcode.checks import Json
from tensorcode.lightning.chatbot import DEFAULT_FOUNDATION

from ...processes.hardware import has_fast_bf16
from ..commands import compare_commands
from ..harness import Bench, Comparison
from ..records import loaded_data, write_rows

_FILE_ROWS = 64
_CALLS = {
    "single": "one call, question and paragraphs",
    "long": "one call, long reply",
    "batch": "batch, questions and paragraphs",
}


def comparisons(bench: Bench) -> Iterator[Comparison]:
    # Whole epochs are timed, so that everyone sees the same texts however they are batched.
    size, epoch = (16, 20) if bench.on_gpu else (4, 4)
    questions = bench.data / "hotpotqa" / "train.json.gz"
    data = loaded_data(bench, "tool=chatbot", f"data.test={questions}")
    rows = [
        {"input": record.inputs["messages"][0]["text"], "target": record.target[0]}
        for record in islice(data.unlabelled(str(questions)), max(size * epoch + 2, _FILE_ROWS))
    ]
    pairs, held_out = write_rows(bench, rows[2 : size * epoch + 2]), write_rows(bench, rows[:2])
    # A GPU needs longer, to capture its graphs.
    loop = {
        "steps": epoch * (16 if bench.on_gpu else 6),
        "warmup": epoch * (8 if bench.on_gpu else 2),
    }
    settings = ["tool=chatbot", f"data.train={pairs}", f"data.val={held_out}", f"batch_size={size}"]
    ours = bench.train(settings, **loop)

    bf16 = has_fast_bf16(bench.device)
    files = {"pairs": pairs, "artifact": ours.results["artifact"], "foundation": DEFAULT_FOUNDATION}
    spec = files | loop | {"batch_size": size, "bf16": bf16}
    peers = bench.on_reference("chat_loop", **spec)
    peers["Seq2SeqTrainer"] = bench.script("chat_trainer", **spec)
    named = {name + ", bf16" * bf16: timing for name, timing in peers.items()}
    yield Comparison(f"Chatbot: train, batch {size}", "examples", ours, named)
    yield from _calls(bench, files)
    yield from compare_commands(
        bench, "Chatbot", files["artifact"], rows[:_FILE_ROWS], "chatbot", tool="Chatbot"
    )


def _calls(bench: Bench, files: Json) -> Iterator[Comparison]:
    ours, peers = bench.script("chat_calls", **files), bench.on_reference("chat_calls", **files)
    for key, title in _CALLS.items():
        differs = any(p.results["texts"][key] != ours.results["texts"][key] for p in peers.values())
        theirs = {name + " (other texts)" * differs: p.of(key) for name, p in peers.items()}
        yield Comparison(f"Chatbot: {title}", "replies", ours.of(key), theirs)
    theirs = {name: timing.of("load") for name, timing in peers.items()}
    theirs["transformers"] = ours.of("load_transformers")
    yield Comparison("Chatbot: load", "loads", ours.of("load"), theirs)
