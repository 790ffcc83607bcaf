import pytest

from tensorcode.datamodules.reading import Source
from tensorcode.datamodules.verification import VerificationDataModule
from tensorcode.errors import InputError


def targets(tmp_path, name, content, **options):
    (tmp_path / name).write_text(content)
    records = list(VerificationDataModule(**options).read(Source(tmp_path / name)))
    assert all(record.inputs == {"premise": "p", "hypothesis": "h"} for record in records)
    return [record.target for record in records]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", '{"premise": "p", "hypothesis": "h", "target": "support"}'),
        ("a.txt", "pair_ID\tsentence_A\tsentence_B\tentailment_judgment\n1\tp\th\tENTAILMENT"),
        ("a.csv", "sentence1,sentence2,gold_label\np,h,-\np,h,entailment"),
        ("a.csv", "claim,evidence,label\nh,p,SUPPORTS"),
    ],
)
def test_layouts_give_the_same_record(tmp_path, name, content):
    assert targets(tmp_path, name, content) == ["support"]


def test_numbers_need_their_names(tmp_path):
    content = "premise,hypothesis,label\np,h,2\np,h,0"
    with pytest.raises(InputError, match=r"line 2.*data\.label_names"):
        targets(tmp_path, "a.csv", content)
    names = ["neutral", "entailment", "contradiction"]
    assert targets(tmp_path, "a.csv", content, label_names=names) == ["contradiction", "unknown"]


def test_an_unknown_label_is_named(tmp_path):
    with pytest.raises(InputError, match=r"a\.csv, line 2: target .*'maybe'"):
        targets(tmp_path, "a.csv", "premise,hypothesis,label\np,h,maybe")
