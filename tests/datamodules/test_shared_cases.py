"""Inputs in the shapes of public files. Each kind also has a test that needs no shared files."""

import pytest

from tensorcode.datamodules.agent import AgentDataModule as Agent
from tensorcode.datamodules.chat import ChatDataModule as Chat
from tensorcode.datamodules.feedback import FeedbackDataModule as Decision
from tensorcode.datamodules.retrieval import RetrievalDataModule as Retrieval
from tensorcode.datamodules.verification import VerificationDataModule as Verifier
from tensorcode.errors import InputError
from tests.tables import loaded

NESTED = {"question": "data.text", "target": "annotations.result.value.choices"}


@pytest.mark.parametrize(
    ("name", "kind", "settings", "count"),
    [
        ("cases/answer-leaks-into-prompt", Chat, {}, 30),
        ("cases/kto-bad-replies/trl.jsonl", Agent, {}, 6),
        ("cases/sts-scores", Retrieval, {"min_score": 4}, 4),
        ("cases/label-in-a-list", Decision, {}, 36),
        ("cases/file-named-like-a-split/teams", Decision, {}, 24),
        ("cases/two-sheets", Decision, {"sheet": "all"}, 24),
        ("cases/one-blank-row/chats.jsonl", Chat, {}, 5),
        ("cases/beir-missing-doc/data", Retrieval, {}, 11),
        ("cases/headerless/triples.tsv", Retrieval, {"header": "query,pos,neg"}, 12),
        ("cases/latin1-csv", Decision, {"encoding": "latin-1"}, 13),
        ("cases/nested-json/export.json", Decision, {"columns": NESTED}, 8),
        ("cases/trl-prompt-completion", Chat, {}, 12),
        ("cases/folder-per-class/train", Decision, {}, 6),
        ("cases/extra-cells", Verifier, {"header": "gold_label,sentence1,sentence2,label1,b"}, 1),
        ("data/banking50", Decision, {}, 5_903),
        ("data/banking77", Decision, {}, 10_003),
        ("data/sick", Verifier, {}, 4_500),
    ],
)
def test_records_are_read(shared, name, kind, settings, count):
    assert len(loaded(shared / name, kind, **settings)[0]) == count


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("cases/target-beats-label/stance.csv", "'Target', 'Stance'"),
        ("cases/multi-label-cell/commas.tsv", "data.label_separator"),
        ("cases/folder-per-class/parallel", "parallel files"),
        ("data/goemotions", "data.label_separator"),
    ],
)
def test_the_cause_is_named(shared, name, cause):
    with pytest.raises(InputError, match=cause):
        loaded(shared / name)
