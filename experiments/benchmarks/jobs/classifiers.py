"""Whole jobs, from a table to a tested and saved classifier, beside a scikit-learn script."""

from collections.abc import Iterator

from tensorcode.files import read_json

from ..harness import Bench, Comparison
from .ranker import MINILM

_SIZES = {"train_5": "5 rows a label", "train_10": "10 rows a label", "train": "all rows"}


def comparisons(bench: Bench) -> Iterator[Comparison]:
    for name, title in (("banking77", "Banking77"), ("hwu64", "HWU64")):
        yield _compared(bench, f"{title}, all rows, from scratch", name, "train", None)
        for file, size in _SIZES.items():
            yield _compared(bench, f"{title}, {size}, frozen MiniLM", name, file, MINILM)


def _compared(bench: Bench, title: str, name: str, file: str, foundation: str | None) -> Comparison:
    train, test = (bench.data / name / f"{split}.csv" for split in (file, "test"))
    folder, data = bench.folder(), [f"data.train={train}", f"data.test={test}"]
    places = [f"output_dir={folder}", f"data.cache_dir={bench.folder()}"]
    model = [f"foundation={foundation or 'null'}", f"trainer.accelerator={bench.device}"]
    ours = bench.command("train", "tool=decision", *data, *places, *model)
    ours.results["accuracy"] = read_json(folder / "evaluation.json")["metrics"]["test"]["accuracy"]
    kind, peer = ("regression", "logistic regression") if foundation else ("svm", "TF-IDF and SVM")
    spec = {"kind": kind, "train": train, "test": test, "foundation": foundation}
    theirs = bench.script("table_classifier", **spec).whole(1)
    return Comparison(title, "jobs", ours, {peer: theirs})
