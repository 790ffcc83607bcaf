import pytest

from tensorcode.errors import InputError
from tests.running import write_jsonl
from tests.tables import loaded


def test_a_ranker_learns_positives_among_their_negatives(tmp_path):
    rows = [{"query": "why", "pos": ["z", "b"], "neg": ["c"]}]
    (record,), _ = loaded(write_jsonl(tmp_path / "rows.jsonl", rows))
    assert [one["text"] for one in record.inputs["hypotheses"]] == ["b", "c", "z"]
    assert record.target == [0.5, 0, 0.5]


def test_a_beir_folder_is_sent_to_the_reranker(tmp_path):
    (tmp_path / "qrels").mkdir()
    (tmp_path / "qrels/train.tsv").write_text("query-id\tcorpus-id\tscore\nq\td\t1\n")
    for name in ("corpus", "queries"):
        write_jsonl(tmp_path / f"{name}.jsonl", [{"_id": "q", "text": "why"}])
    with pytest.raises(InputError, match="tool=reranker"):
        loaded(tmp_path)
