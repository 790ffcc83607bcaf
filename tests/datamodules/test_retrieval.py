import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tensorcode.datamodules.layouts.retrieval import retrieval_records
from tensorcode.datamodules.reading import Options, Source
from tensorcode.datamodules.retrieval import RetrievalDataModule
from tensorcode.errors import InputError
from tensorcode.networks.batches import EXACT
from tensorcode.tools import Investigator
from tensorcode.training import Trainer
from tests.running import write_jsonl


@pytest.fixture(scope="module")
def tool(tiny_bert):
    return Investigator.from_retrieval_foundation(tiny_bert, pooling="masked_mean", normalize=True)


@pytest.fixture
def beir(tmp_path):
    corpus = [{"_id": f"d{n}", "title": "T" * (n == 0), "text": f"text {n}"} for n in range(9)]
    write_jsonl(tmp_path / "corpus.jsonl", corpus)
    write_jsonl(tmp_path / "queries.jsonl", [{"_id": str(n), "text": f"q{n}"} for n in range(5)])
    (tmp_path / "qrels").mkdir()
    header = "query-id\tcorpus-id\tscore\n"
    (tmp_path / "qrels/train.tsv").write_text(header + "1\td1\t1\n2\td2\t1\n3\td3\t1\n")
    (tmp_path / "qrels/test.tsv").write_text(header + "0\td0\t2\n4\td1\t0\n0\td4\t0\n0\td5\t1\n")
    return tmp_path


def read(path, split="train"):
    return [
        (record.inputs["query"], record.target["positives"], record.target["negatives"])
        for record in retrieval_records(Source(path, split), {})
    ]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", '{"query": "q", "positives": ["p"], "negatives": ["n", "m"]}'),
        ("a.jsonl", '{"query": "q", "pos": "p", "neg": [{"title": "", "text": "n"}, "m"]}'),
        ("a.csv", "anchor,positive,negative_1,negative_2\nq,p,n,m"),
        ("a.csv", 'Question,Answer,Negatives\nq,p,"[""n"", ""m""]"'),
        ("a.csv", "query,pos,neg\nq,['p'],['n' 'm']"),
        ("a.tsv", "query\tdocument\tlabel\nq\tn\t0\nq\tp\t1\nq\tm\t0"),
    ],
)
def test_layouts_give_the_same_record(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    assert read(tmp_path / name) == [("q", ["p"], ["n", "m"])]


def test_squad_and_experiences_are_read(tool, tmp_path):
    squad = {"data": [{"paragraphs": [{"context": "p", "qas": [{"question": "q"}]}]}]}
    (tmp_path / "squad.json").write_text(json.dumps(squad))
    assert read(tmp_path / "squad.json") == [("q", ["p"], [])]
    trainer = Trainer.from_tool(tool)
    inputs = {"mode": "retrieval", "inputs": {"queries": ["q"], "documents": ["n", "p"]}}
    experience = trainer.capture(inputs, [[False, True]], source="me")
    experience.save(tmp_path / "one.json", operations=trainer.operations)
    assert read(tmp_path / "one.json") == [("q", ["p"], ["n"])]


def test_a_bad_record_is_named(tmp_path):
    rows = [{"query": "q", "positives": ["p"]}, {"query": "q", "positives": ["p", 7]}]
    with pytest.raises(InputError, match=r"a\.jsonl, line 2: positives\[1\]"):
        read(write_jsonl(tmp_path / "a.jsonl", rows))


def test_a_beir_folder_is_searched_whole_and_hashed_whole(beir, tool):
    def described(**options):
        data = RetrievalDataModule(beir, None, beir, **options)
        data.attach(tool)
        return data.describe()

    assert read(beir, "test") == [("q0", ["T text 0", "text 5"], ["text 4"])]
    before = described(validation_documents=4)
    assert [facts["documents_searched"] for facts in before.values()] == [9, 4, 9]
    with (beir / "corpus.jsonl").open("a") as corpus:
        corpus.write('{"_id": "new", "text": "more"}')
    after = described()["test"]
    assert after["documents_searched"] == 10 and after["sha256"] != before["test"]["sha256"]


def test_a_judgement_of_a_missing_document_is_left_out_and_counted(beir):
    (beir / "qrels/dev.tsv").write_text("query-id\tcorpus-id\tscore\n0\td77\t1\n1\td1\t1\n")
    source = Source(beir, "val")
    assert [record.id for record in retrieval_records(source, {})] == ["1"]
    assert source.plan.reasons().endswith("missing or blank (qrels/dev.tsv, line 2)")


def test_beir_drops_the_document_that_has_the_querys_id(beir, tool):
    with (beir / "corpus.jsonl").open("a") as corpus:
        corpus.write('{"_id": "0", "title": "A title", "text": "q0"}\n{"_id": "x", "text": "q0"}')
    data = RetrievalDataModule(test=beir)
    data.attach(tool)
    judged = data.judgements["test"]
    assert [judged.corpus.text(own) for own in judged.own_documents] == ["A title q0"]


def test_graded_scores_need_a_threshold(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("sentence1,sentence2,score\nq,near,4.5\nq,far,0.2\nr,far,1\nr,unrated,\n")
    with pytest.raises(InputError, match=r"line 2: 'score' holds graded.*data\.min_score"):
        read(path)
    (record,) = retrieval_records(Source(path, options=Options(min_score=4)), {})
    assert record.target == {"positives": ["near"], "gains": [4.5], "negatives": ["far"]}


TEXTS = st.sampled_from(["a", "A ", "b", "c", "d", "e"])
ROW = st.fixed_dictionaries(
    {"query": TEXTS, "positives": st.lists(TEXTS, min_size=1), "negatives": st.lists(TEXTS)}
)


@settings(max_examples=15)
@given(rows=st.lists(ROW, min_size=1, max_size=6), ranks=st.integers(1, 3))
def test_negatives_are_all_but_known_positives_and_duplicates(tool, tmp_path_factory, rows, ranks):
    def same(text):
        return text.strip().lower()

    path = write_jsonl(tmp_path_factory.mktemp("pairs") / "a.jsonl", rows)
    data = RetrievalDataModule(path, path, batch_size=4)
    data.attach(tool)
    plan = data.plan_epoch(0)[0]
    steps = [data.training_step(rank, ranks, EXACT, plan).batches for rank in range(ranks)]
    packs = [pack for step in steps for pack in step if "slots" in pack]
    by_slot = {
        int(slot): tool.episodic_encoder.tokenizer.decode(ids.tolist())
        for pack in packs
        for slot, ids in zip(
            pack["slots"], pack["ids"].split(pack["bounds"].diff().tolist()), strict=True
        )
    }
    texts, targets = [by_slot[slot] for slot in range(len(by_slot))], steps[0][0]
    queries, documents = texts[: len(plan)], texts[len(plan) :]
    assert len(set(documents)) == len(documents)
    for query, positive, negative in zip(
        queries, targets["positive"], targets["negative"], strict=True
    ):
        known = {same(t) for row in rows if same(row["query"]) == query for t in row["positives"]}
        assert documents[positive.nonzero().item()] in known
        assert negative.tolist() == [text not in {query, *known} for text in documents]
