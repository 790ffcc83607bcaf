"""The SciFact recipe beside sentence-transformers with the same pairs, steps, batch and rate.

Each side is scored by its own evaluation code. It is run only on a GPU.
"""

import gzip
import json
from collections.abc import Iterator
from pathlib import Path

from tensorcode.artifacts.manifest import MANIFEST, RECORD
from tensorcode.files import read_json, write_json

from ..harness import Bench, Comparison
from ..records import loaded_data, write_rows


def comparisons(bench: Bench) -> Iterator[Comparison]:
    if not bench.on_gpu:
        return
    beir, output = bench.data / "scifact" / "beir", bench.folder()
    ours = bench.command(
        "train", "experiment=scifact", f"data.train={beir}", f"output_dir={output}"
    )
    record, manifest = (read_json(output / "artifact" / name) for name in (RECORD, MANIFEST))
    run = record["training"]
    ours.rate = run["examples"] / run["seconds"]
    pairs, search = _write_for_peer(bench, beir)
    peer = bench.script(
        "retrieval_trainer",
        foundation=record["foundation"]["repository"],
        max_tokens=manifest["config"]["retrieval_encoder"]["max_tokens"],
        **{key: run[key] for key in ("batch_size", "steps")},
        lr=run["optimizer"]["lr"],
        warmup=1,
        full_batches=False,
        bf16=True,
        pairs=pairs,
        search=search,
    )
    scores = record["metrics"]["test"]["ndcg_at_10"], peer.results["ndcg_at_10"]
    task = "SciFact recipe: test nDCG@10 {:.3f} (peer {:.3f})".format(*scores)
    yield Comparison(task, "pairs", ours, {"sentence-transformers, bf16": peer})


def _write_for_peer(bench: Bench, beir: Path) -> tuple[Path, Path]:
    """The recipe's training pairs, and the test queries with the corpus. A text is its own id."""
    data = loaded_data(bench, "experiment=scifact", f"data.train={beir}")
    pairs = [
        {"anchor": record.inputs["query"], "positive": text}
        for record in data.records("train")
        for text in record.target["positives"]
    ]
    relevant = {r.inputs["query"]: r.target["positives"] for r in data.records("test")}
    with gzip.open(beir / "corpus.jsonl.gz") as file:
        texts = [f"{row['title']} {row['text']}" for row in map(json.loads, file)]
    corpus = {text: text for text in texts}
    search = bench.folder() / "search.json"
    write_json(
        search, {"queries": {q: q for q in relevant}, "corpus": corpus, "relevant": relevant}
    )
    return write_rows(bench, pairs), search
