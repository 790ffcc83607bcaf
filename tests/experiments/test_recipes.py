"""Every shipped experiment runs as written, but for its data, its foundation and its length."""

import re

import pytest

from tests import jobs, scenes, tiny
from tests.conftest import ROOT
from tests.running import tickets, train, write_jsonl

TEXTS = [row["text"] for row in tickets(24)]
TOKEN = "not-a-real-token"
RECIPES = {}


def recipe(*names):
    return lambda overrides: RECIPES.update(dict.fromkeys(names, overrides))


def data(path, rows=None, splits=("train", "test")):
    return [f"data.{split}={write_jsonl(path, rows) if rows else path}" for split in splits]


def encoder(folder):
    return f"foundation={tiny.encoder(folder / 'encoder')}"


def cognition_parts(folder):
    return [setting for setting in jobs.cognition(folder) if not setting.startswith("data.")]


def hotpotqa(folder):
    rows = [
        {
            "_id": text,
            "question": f"why {text}",
            "answer": text.split()[0],
            "context": [["log", [text]], ["note", [f"a {text}"]], ["other", ["the user"]]],
            "supporting_facts": [["log", 0], ["note", 0]],
        }
        for text in TEXTS
    ]
    return data(folder / "hotpotqa.jsonl", rows)


@recipe("quickstart")
def _(folder):
    return []


@recipe("tool_use")
def _(folder):
    return ["data.train_rows=16", "data.held_out_rows=2"]


@recipe("shakespeare", "shakespeare_gpu")
def _(folder):
    (folder / "input.txt").write_text("\n".join(TEXTS * 4))
    return [f"data.train={folder / 'input.txt'}", *jobs.TINY_GPT[1:]]


@recipe("banking77")
def _(folder):
    return data(folder / "tickets.jsonl", tickets(24))


@recipe("banking77_minilm")
def _(folder):
    return [*data(folder / "tickets.jsonl", tickets(24)), encoder(folder)]


@recipe("hotpotqa", "hotpotqa_cross")
def _(folder):
    return [*hotpotqa(folder), encoder(folder)]


@recipe("hotpotqa_chat")
def _(folder):
    return [*hotpotqa(folder), f"foundation={tiny.t5(folder / 't5')}"]


@recipe("hotpotqa_cognition")
def _(folder):
    return [*hotpotqa(folder), *cognition_parts(folder)]


@recipe("xquad_cognition")
def _(folder):
    paragraphs = [
        {"context": text, "qas": [{"question": "what", "answers": [{"text": text.split()[0]}]}]}
        for text in TEXTS
    ]
    rows = [{"data": [{"paragraphs": paragraphs}]}]
    return [*data(folder / "xquad.json", rows, ["train"]), *cognition_parts(folder)]


@recipe("openbookqa", "openbookqa_cross")
def _(folder):
    choices = {"label": ["A", "B"], "text": ["disk", "network"]}
    rows = [{"question_stem": t, "choices": choices, "fact1": t, "answerKey": "A"} for t in TEXTS]
    return [*data(folder / "questions.jsonl", rows), encoder(folder)]


@recipe("upworthy")
def _(folder):
    rows = [
        {"clickability_test_id": n // 2, "headline": text, "impressions": 100, "clicks": n}
        for n, text in enumerate(TEXTS)
    ]
    return [*data(folder / "tests.jsonl", rows), encoder(folder)]


@recipe("scifact")
def _(folder):
    for name in ("corpus", "queries"):
        rows = [{"_id": str(n), "text": f"{name} {text}"} for n, text in enumerate(TEXTS)]
        write_jsonl(folder / f"{name}.jsonl", rows)
    (folder / "qrels").mkdir()
    for split, numbers in (("train", range(20)), ("test", range(20, 24))):
        judged = "".join(f"{n}\t{n}\t1\n" for n in numbers)
        (folder / "qrels" / f"{split}.tsv").write_text(f"query-id\tcorpus-id\tscore\n{judged}")
    return [f"data.train={folder}", encoder(folder)]


@recipe("sick")
def _(folder):
    labels = ["ENTAILMENT", "NEUTRAL", "CONTRADICTION"]
    pairs = "".join(f"{text}\ta disk\t{labels[n % 3]}\n" for n, text in enumerate(TEXTS))
    (folder / "SICK.txt").write_text(f"sentence_A\tsentence_B\tentailment_judgment\n{pairs}")
    splits = data(folder / "SICK.txt", splits=("train", "val", "test"))
    return [*splits, f"foundation={tiny.deberta_nli(folder / 'nli')}"]


@recipe("fashion_mnist")
def _(folder):
    scenes.class_folders(folder / "images", 12)
    return data(folder / "images")


@recipe("nlvr")
def _(folder):
    (folder / "images" / "0").mkdir(parents=True)
    for n in range(12):
        scenes.square("red", n, (16, 64)).save(folder / "images" / "0" / f"train-{n}-0-0.png")
    rows = [
        {"sentence": text, "identifier": f"{n}-0", "directory": "0", "label": str(n % 2 == 0)}
        for n, text in enumerate(TEXTS[:12])
    ]
    return data(folder / "train.json", rows, ["train"])


@pytest.mark.parametrize("name", sorted(p.stem for p in (ROOT / "conf/experiment").glob("*.yaml")))
def test_a_recipe_trains_and_exports_nothing_private(name, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    assert name in RECIPES, "give this recipe some tiny data"
    overrides = [f"experiment={name}", *RECIPES[name](tmp_path), "trainer.max_steps=2"]
    record = train(tmp_path / "run", *overrides)
    assert record["training"]["steps"] == 2
    files = {path.name: path.read_bytes() for path in (tmp_path / "run/artifact").iterdir()}
    for content in files.values():
        assert tmp_path.name.encode() not in content and TOKEN.encode() not in content
    assert b"n0x" not in files["README.md"] + files["evaluation.json"]  # each text has this mark
    if b"n0x" in files["tensorcode_config.json"]:
        assert re.search(rb"vocabulary.* training", files["README.md"])
