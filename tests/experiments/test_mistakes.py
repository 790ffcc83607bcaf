"""A user's usual mistakes each end in one message that says what to do next."""

import socket

import pytest
import torch
from huggingface_hub import constants

from tensorcode.tools import Investigator
from tests import jobs
from tests.ranking import INPUTS, ranker
from tests.running import failure, run, write_jsonl


@pytest.fixture
def project(tmp_path, monkeypatch, tiny_bert, tiny_t5):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    (tmp_path / "bert").symlink_to(tiny_bert)
    (tmp_path / "t5").symlink_to(tiny_t5)
    ranker(max_tokens=8).save_pretrained("ranker")
    jobs.decision(tmp_path)
    write_jsonl(tmp_path / "chat.jsonl", [{"input": f"why {n}", "target": "a"} for n in range(20)])
    return tmp_path


DECISION = "train tool=decision data.train=train.jsonl"


@pytest.mark.parametrize(
    ("command", "advice"),
    [
        (f"{DECISION} foundation=t5", "not a text encoder such as BERT"),
        ("train tool=chatbot data.train=chat.jsonl foundation=bert", "Choose a causal model"),
        ("train tool=agent data.train=chat.jsonl foundation=t5", "Choose a causal model"),
        (f"{DECISION} foundation=ranker", "use init_from"),
        (f"{DECISION} foundation=bert/model.safetensors", "name the model's folder"),
        (f"{DECISION} foundation=acme/bert", "Unset HF_HUB_OFFLINE"),
        (f"{DECISION} init_from=bert", "a transformers model is a foundation"),
        (f"{DECISION} teacher=bert", "a transformers model is a foundation"),
        (f"{DECISION} init_from=ranker", "Choose that tool"),
        (f"{DECISION} trainer.accelerator=gpu", "Set trainer.accelerator=cpu"),
        (f"{DECISION} trainer.devices=[1]", "give a count"),
        (f"{DECISION} model=bert", "foundation=NAME"),
        (f"{DECISION} optimizer=adam", "optimizer.KEY=VALUE"),
        (f"{DECISION} export=no", "export must be true or false"),
        (f"{DECISION} output_dir=chat.jsonl", "name a folder"),
        (f"{DECISION} data.cache_dir=chat.jsonl", "Set TENSORCODE_CACHE"),
        (f"{DECISION} --config-dir conf", "no such folder"),
        ("train data=train.jsonl", "write data.train=train.jsonl"),
        ("train tool=planner data.train=train.jsonl", "check that `tool` fits this file"),
        ("validate artifact=ranker tool=chatbot", "leave `tool` out"),
        ("predict artifact=ranker input=train.jsonl output=bert", "name a file"),
        ("predict artifact=ranker input=train.jsonl output=new/", "name a file"),
        ("evaluate artifact=ranker data.test=train.jsonl output_dir=chat.jsonl", "name a folder"),
    ],
)
def test_the_message_gives_the_next_step(project, capsys, command, advice):
    assert advice in failure(capsys, *command.split())


def test_an_unreachable_hub_is_one_message(project, hub, monkeypatch, capsys):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        assert "your network" in failure(capsys, *DECISION.split(), "foundation=acme/bert")


def test_a_cached_model_shows_no_progress(hub, capfd):
    ranker().push_to_hub("acme/tool")
    Investigator.from_pretrained("acme/tool")
    capfd.readouterr()
    Investigator.from_pretrained("acme/tool")
    assert capfd.readouterr().err == ""


def test_predict_counts_records_that_were_cut_or_not_understood(project, capsys):
    questions = ["why", "why " * 9, "why " * 10, "pourquoi donc"]
    write_jsonl(project / "in.jsonl", [INPUTS | {"question": q, "evidence": []} for q in questions])
    run("predict", "artifact=ranker", "input=in.jsonl", "batch_size=2")
    *_, cut, unknown = capsys.readouterr().err.splitlines()
    assert "2 of 4 records were cut" in cut and "1 of 4 records are mostly" in unknown
