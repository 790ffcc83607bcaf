import io

import pytest
import torch

from tensorcode.datamodules.chat import ChatDataModule
from tensorcode.tools import Chatbot
from tests import tiny
from tests.running import failure, read_jsonl, run


@pytest.fixture(scope="module")
def artifact(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chat")
    torch.manual_seed(0)
    return Chatbot.from_foundation(tiny.flan(folder), max_new_tokens=5).save_pretrained(
        folder / "a"
    )


@pytest.fixture
def typing(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    return lambda *lines: monkeypatch.setattr("sys.stdin", io.StringIO("\n".join(lines)))


def test_a_resumed_chat_prints_the_replies_of_one_session(artifact, typing, capsys, tmp_path):
    for lines in (["why", "", "/help"], ["what", "/quit", "unread"]):
        typing(*lines)
        run("chat", f"artifact={artifact}", "session=chat (1).json")
    session = Chatbot.from_pretrained(artifact).new_session()
    assert capsys.readouterr().out.splitlines() == [session("why"), session("what")]
    assert not (tmp_path / "corrections.jsonl").exists()


def test_only_the_latest_correction_of_a_reply_is_taught(artifact, typing, tmp_path):
    path = tmp_path / "corrections.jsonl"
    path.write_text('{"input": "down", "target": "database"}')
    typing("why", "what", "/correct dsk", "/correct disk", "slow", "/correct network")
    run("chat", f"artifact={artifact}", "source=support desk", "system=be brief, always")
    data = ChatDataModule(path, path, publish_sources=True)
    data.attach(Chatbot.from_pretrained(artifact))
    assert [r.target for r in data.records("train")] == [["database"], ["disk"], ["network"]]
    assert data.describe()["train"]["feedback_sources"] == {"support desk": 2}
    messages = read_jsonl(path)[-1]["messages"]
    assert (messages[0]["content"], messages[-3]["content"]) == ("be brief, always", "disk")


def test_a_reply_cannot_steer_the_terminal(artifact, typing, capsys, monkeypatch):
    monkeypatch.setattr("tensorcode.text.tokenizer.StoredTokenizer.decode", lambda *_: "\x1b[2Jhi")
    typing("why")
    run("chat", f"artifact={artifact}")
    assert capsys.readouterr().out == "[2Jhi\n"


def test_a_piped_mistake_fails_the_command(artifact, typing, capsys):
    typing("/correct disk")
    assert "no reply to correct" in failure(capsys, "chat", f"artifact={artifact}")
