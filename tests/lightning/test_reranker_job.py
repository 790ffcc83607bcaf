"""A reranker learns from a retriever's files, and is judged on that retriever's results."""

import json

import numpy as np
import pytest

from tensorcode.datamodules.reranking import RerankingDataModule
from tensorcode.lightning.contract import Start
from tensorcode.lightning.reranker import RerankerModule
from tensorcode.tools import Investigator
from tests.running import read_jsonl, run, train, write_jsonl

WORDS = ["disk", "network", "database", "user"]


@pytest.fixture
def beir(tmp_path):
    """Each query shares more words with a wrong document than with its right one."""
    (tmp_path / "beir/qrels").mkdir(parents=True)
    texts = [
        text for word in WORDS for text in (f"{word} full", f"why {word} slow", f"{word} down")
    ]
    corpus = [{"_id": f"d{n}", "text": text} for n, text in enumerate(texts)]
    write_jsonl(tmp_path / "beir/corpus.jsonl", corpus)
    queries = [{"_id": f"q{n}", "text": f"why {word} slow fail"} for n, word in enumerate(WORDS)]
    write_jsonl(tmp_path / "beir/queries.jsonl", queries)
    judged = "query-id\tcorpus-id\tscore\n" + "".join(f"q{n}\td{3 * n}\t1\n" for n in range(4))
    for split in ("train", "dev", "test"):
        (tmp_path / f"beir/qrels/{split}.tsv").write_text(judged)
    return tmp_path / "beir"


def attached(path, foundation, **options):
    data = RerankingDataModule(path, path, **options)
    data.load_records()
    module = RerankerModule(
        RerankerModule.build_tool(Start(str(foundation), architecture="cross"), data)
    )
    module.use(data)
    return module


def listed(record):
    texts = [hypothesis["text"] for hypothesis in record.inputs["hypotheses"]]
    return dict(zip(texts, record.target["gains"], strict=True))


def test_a_run_on_beir_beats_the_order_that_it_was_given(beir, tiny_bert, tmp_path):
    files = (f"data.train={beir}", f"data.val={beir}", f"data.test={beir}", "data.top=8")
    length = ("trainer.max_epochs=40", "trainer.check_val_every_n_epoch=20", "optimizer.lr=0.02")
    record = train(tmp_path / "run", "tool=reranker", f"foundation={tiny_bert}", *files, *length)
    assert record["baselines"]["retriever"]["accuracy"] == 0
    assert record["metrics"]["test"]["ndcg_at_10"] > record["baselines"]["retriever"]["ndcg_at_10"]
    artifact = f"artifact={tmp_path / 'run/artifact'}"
    run("evaluate", artifact, *files[2:], f"output_dir={tmp_path / 'again'}")
    again = json.loads((tmp_path / "again/evaluation.json").read_text())
    assert again["metrics"]["test"] == pytest.approx(record["metrics"]["test"])
    row = {"query": "why disk slow fail", "documents": ["why disk slow", "disk full"]}
    asked = write_jsonl(tmp_path / "asked.jsonl", [row])
    run("predict", artifact, f"input={asked}", f"output={tmp_path / 'out.jsonl'}")
    assert read_jsonl(tmp_path / "out.jsonl")[0]["selected_id"] == "1"
    run("validate", artifact)


def test_a_trained_retriever_is_kept_and_its_order_is_the_baseline(beir, tiny_bert, tmp_path):
    files = (f"foundation={tiny_bert}", f"data.train={beir}", f"data.val={beir}")
    first = train(tmp_path / "first", "tool=retrieval", *files, "trainer.max_steps=2")
    earlier = tmp_path / "first/artifact"
    second = train(
        tmp_path / "second", "tool=reranker", f"init_from={earlier}", *files, "trainer.max_steps=2"
    )
    expected = {name: value for name, value in first["metrics"]["val"].items() if name != "loss"}
    assert second["baselines"]["retriever"] == pytest.approx(expected)
    tools = map(Investigator.from_pretrained, (earlier, tmp_path / "second/artifact"))
    before, after = (tool.episodic_encoder.embed(WORDS) for tool in tools)
    assert before.equal(after)


def test_given_negatives_lead_and_no_positive_of_the_query_is_one(tiny_bert, tmp_path):
    rows = [
        {"query": "why disk", "positives": ["disk full"], "negatives": ["a network"]},
        {"query": "why disk", "positives": ["disk slow"]},
        {"query": "what user", "positives": ["user down"], "negatives": ["why disk", "the disk"]},
    ]
    module = attached(write_jsonl(tmp_path / "rows.jsonl", rows), tiny_bert, negatives=1, top=3)
    first, second, _ = map(listed, module.data.records("train"))
    assert first == {"disk full": 1, "a network": 0}
    assert second == {"disk slow": 1, "the disk": 0}


def test_a_document_that_the_retriever_misses_is_a_miss(tiny_bert, tmp_path):
    rows = [
        {"query": "why disk", "positives": ["a user"], "negatives": ["disk full", "disk slow"]},
        {"query": "network", "positives": ["network down", "a database"], "negatives": ["network"]},
    ]
    module = attached(write_jsonl(tmp_path / "rows.jsonl", rows), tiny_bert, top=2)
    assert listed(next(module.data.records("val"))) == {"disk full": 0, "disk slow": 0}
    (result,) = module.evaluate("val")
    baseline = module.baselines("val", result.rows)["retriever"]
    assert baseline["mrr"].value == 0.5 and result.metrics["mrr"].value <= 0.5
    found = sum(listed(record).get("a database", 0) for record in module.data.records("val"))
    ideal = 1 + 1 / np.log2(3)
    assert baseline["ndcg_at_10"].value == pytest.approx((1 + found / np.log2(3)) / ideal / 2)
