"""The figures of docs/cognition.md. Run it as a module; `--help` lists the measurements."""

import argparse
import json
import random
import re
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from tensorcode.checks import Json
from tensorcode.files import read_json
from tensorcode.lightning.cognition.data import scores_of
from tensorcode.text.prompts import UNANSWERABLE
from tensorcode.tools import Chatbot

_BATCH = 64
_SAMPLE = 60
_TIMED_TURNS = 12
_FILLER_LINES = 1000  # every file repeats them, so few are embedded but all are searched


def _results(bot: Chatbot, rows: Sequence[Json]) -> list[Json]:
    turns = [
        {
            "question": row["question"],
            "evidence": [{"source_id": str(n), "text": t} for n, t in enumerate(row["evidence"])],
        }
        for row in rows
    ]
    starts = range(0, len(turns), _BATCH)
    return [result for n in starts for result in bot.answer_batch(turns[n : n + _BATCH])]


def _reply(result: Json) -> str | None:
    return None if result["abstention_enforced"] else str(result["text"])


def plain(bot: Chatbot, path: Path) -> Json:
    """A reply is right if it holds one of `right` from a word's start; null there is abstaining."""
    rows = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
    counts, misses = Counter[str](), []
    for row, reply in zip(rows, map(_reply, _results(bot, rows)), strict=True):
        held = (re.search(rf"\b{re.escape(t)}", reply or "", re.I) for t in row["right"] if t)
        is_right = any(held) if reply else None in row["right"]
        counts["right" if is_right else "wrong replies" if reply else "needless abstentions"] += 1
        misses += [[row["question"], reply]] * (not is_right)
    return {**counts, "misses": misses}


def _paragraphs(path: Path) -> list[Json]:
    return [p | {"title": a["title"]} for a in read_json(path)["data"] for p in a["paragraphs"]]


def _questions(path: Path) -> list[Json]:
    return [
        {
            "question": asked["question"],
            "evidence": [paragraph["context"]],
            "accepted": [answer["text"] for answer in asked["answers"]] or [UNANSWERABLE],
        }
        for paragraph in _paragraphs(path)
        for asked in paragraph["qas"]
    ]


def _scores(rows: Sequence[Json], replies: Sequence[str | None]) -> Json:
    scores = [scores_of(reply, row["accepted"]) for row, reply in zip(rows, replies, strict=True)]
    given = [own for own, reply in zip(scores, replies, strict=True) if reply] or [(0.0, 0.0)]
    return {
        "questions": len(rows),
        "exact_match": statistics.mean(exact for exact, _ in scores),
        "answered": statistics.mean(reply is not None for reply in replies),
        "precision": statistics.mean(exact for exact, _ in given),
        "answered_f1": statistics.mean(f1 for _, f1 in given),
        "answers_that_overlap": statistics.mean(f1 > 0 for _, f1 in given),
    }


def squad(bot: Chatbot, path: Path) -> Json:
    """Each question with its own paragraph, beside what the bare generator said."""
    results = _results(bot, rows := _questions(path))
    bare = [result["cognition"]["readings"][0]["answer"] for result in results]
    return {"ours": _scores(rows, list(map(_reply, results))), "bare": _scores(rows, bare)}


def _write_articles(folder: Path, paragraphs: Sequence[Json]) -> None:
    for paragraph in paragraphs:
        with (folder / f"{paragraph['title']}.txt").open("a", encoding="utf-8") as file:
            file.write(paragraph["context"] + "\n\n")


def folder(bot: Chatbot, path: Path) -> Json:
    """A sample, with its own paragraphs and over those of every JSON file beside this one."""
    rows = _questions(path)
    rows = random.Random(0).sample(rows, min(_SAMPLE, len(rows)))
    given = _scores(rows, list(map(_reply, _results(bot, rows))))
    rows = [row | {"evidence": []} for row in rows]
    with tempfile.TemporaryDirectory() as root:
        for file in sorted(path.parent.glob("*.json")):
            _write_articles(Path(root), _paragraphs(file))
        passages = len(bot.investigator.use_documents(root))
    searched = _scores(rows, list(map(_reply, _results(bot, rows))))
    return {"passages": passages, "given": given, "searched": searched}


def scale(bot: Chatbot, path: Path) -> Json:
    """Seconds of a turn over the file's paragraphs, filled up with made-up lines."""
    rows, found = random.Random(0).sample(_questions(path), _TIMED_TURNS), dict[str, float]()
    with tempfile.TemporaryDirectory() as root:
        _write_articles(Path(root), _paragraphs(path))
        own, libraries = len(bot.investigator.use_documents(root)), {}
        for size in (100, 100_000):
            for start in range(own, size, _FILLER_LINES):
                lines = range(min(_FILLER_LINES, size - start))
                filler = "".join(f"Part {number} is in stock.\n\n" for number in lines)
                Path(root, f"stock-{start}.txt").write_text(filler, encoding="utf-8")
            bot.investigator.use_documents(root)
            began = time.process_time()
            libraries[size] = bot.investigator.use_documents(root)
            found[f"reopening_{len(libraries[size])}"] = time.process_time() - began
    spent = dict.fromkeys(libraries, 0.0)
    bot.new_session()(rows[0]["question"])
    for row in rows:
        for size, bot.investigator.documents in libraries.items():
            began = time.process_time()
            bot.new_session()(row["question"])
            spent[size] += time.process_time() - began
    return found | {f"turn_{size}": seconds / len(rows) for size, seconds in spent.items()}


def main() -> None:
    measurements = {work.__name__: work for work in (plain, squad, folder, scale)}
    parser = argparse.ArgumentParser()
    parser.add_argument("artifact")
    for name, work in measurements.items():
        parser.add_argument(f"--{name}", type=Path, nargs="+", default=[], help=work.__doc__)
    arguments = parser.parse_args()
    bot = Chatbot.from_pretrained(arguments.artifact)
    for name, work in measurements.items():
        for path in getattr(arguments, name):
            bot.investigator.use_documents(None)
            start = time.process_time()
            found = work(bot, path) | {"cpu_seconds": round(time.process_time() - start)}
            print(name, path, json.dumps(found), flush=True)


if __name__ == "__main__":
    main()
