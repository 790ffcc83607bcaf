import io
import shlex
import shutil

import pytest
import torch

from tensorcode.datamodules.chat import ChatDataModule
from tensorcode.datamodules.reader_lessons import reader_lesson
from tensorcode.datamodules.record import Record
from tensorcode.text.prompts import DEFAULTS
from tensorcode.tools import Chatbot
from tensorcode.tools.cognition.embedding import Embedder
from tests import tiny
from tests.cognition import bootstrap, script
from tests.jobs import JOBS
from tests.running import failure, read_jsonl, run, train, write_jsonl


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


@pytest.fixture(scope="module")
def cognitive(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cognitive")
    return bootstrap(folder, cognitive_policy=None).save_pretrained(folder / "a")


@pytest.mark.parametrize("which", ["artifact", "cognitive"])
def test_the_printed_command_trains_on_a_correction(request, which, typing, capsys, tmp_path):
    odd = shutil.copytree(request.getfixturevalue(which), tmp_path / "it's a $(model), é=1")
    (tmp_path / "runs" / "corrected-1").mkdir(parents=True)
    typing("what did fail", "/correct disk")
    run("chat", f"artifact={odd.name}", "corrections=[my] ${fixes}; x.jsonl")
    program, *arguments = shlex.split(capsys.readouterr().err.splitlines()[-1])
    run(*arguments, "trainer.accelerator=cpu")
    before, after = map(Chatbot.from_pretrained, (odd, tmp_path / "runs/corrected-2/artifact"))
    asked = {"question": "what did fail", "evidence": [{"source_id": "s", "text": "disk fail."}]}

    def loss(bot):
        if bot.investigator is None:
            return bot.loss_batch(["user: what did fail"], ["disk"])
        record = Record(asked, ["disk"], "")
        prompt = bot.tokenizer.decode(reader_lesson(bot.investigator, record).prompt.ids)
        return bot.investigator.generator.loss_batch([prompt], ["disk"])

    assert program == "tensorcode" and loss(after) < loss(before)


def test_the_printed_command_brings_the_earlier_data_along(typing, capsys, tmp_path):
    (folder := tmp_path / "a, b").mkdir()
    first = train(folder / "run", *JOBS["chatbot"](folder), "trainer.max_steps=1")
    typing("what did fail", "/correct disk")
    run("chat", f"artifact={folder / 'run' / 'artifact'}")
    _, *arguments = shlex.split(capsys.readouterr().err.splitlines()[-1])
    second = train(tmp_path / "next", *arguments[1:3], *arguments[4:], "trainer.max_steps=1")
    rows = [sum(split["rows"] for split in one["data"].values()) for one in (first, second)]
    assert rows[1] == rows[0] + 1 and "allow_forgetting=true" not in arguments


@pytest.fixture
def notes(tmp_path, monkeypatch, cognitive):
    (tmp_path / "my notes").mkdir()
    (tmp_path / "my notes" / "api.md").write_text("The port is 80. The host \x1bis ada.")
    script(monkeypatch, {r"is 80.*port\?": "80", r"is 81.*port\?": "81", r"ada.*host\?": "ada"})
    # The tiny encoder's cosines mean nothing.
    monkeypatch.setattr(Embedder, "relevance", lambda _, cosines: torch.ones_like(cosines))
    return f"artifact={cognitive}", f"documents={tmp_path / 'my notes'}"


def test_a_chat_cites_revises_removes_and_is_corrected(notes, typing, capsys, tmp_path):
    port, host, none = "What is the port?", "What is the host?", DEFAULTS["abstention"]
    typing(
        *(host, "/revise 1 The host is still ada.", host, "/evidence Its port is 81.", port),
        *("/remove 2", port, "/correct 82", port, "Who are you?"),
    )
    run("chat", *notes)
    assert capsys.readouterr().out.splitlines() == [
        *("ada", "  [1] api.md: The host is ada.", "[1] is revised for this conversation."),
        *("ada", "  [1] api.md: The host is still ada."),
        *(none, "These sources disagree:", "  [1] api.md: The port is 80."),
        *("  [2] terminal: Its port is 81.", "[2] is removed for this conversation."),
        *("80", "  [1] api.md: The port is 80."),
        *("82", f"  [1] user:correction: {port} 82"),
        *(none, "No source answers this question."),
    ]
    (taught,) = read_jsonl(tmp_path / "corrections.jsonl")
    assert taught["target"] == "82" and "82" in taught["evidence"][0]["text"]


def test_predict_answers_from_documents(notes, artifact, tmp_path, capsys):
    rows = write_jsonl(tmp_path / "rows.jsonl", [{"question": "What is the port?"}])
    run("predict", *notes, f"input={rows}", f"output={tmp_path / 'out.jsonl'}")
    (row,) = read_jsonl(tmp_path / "out.jsonl")
    assert (row["text"], row["citations"][0]["source_id"]) == ("80", "api.md")
    assert "tensorcode assemble" in failure(capsys, "chat", f"artifact={artifact}", notes[1])


@pytest.mark.parametrize("line", ["/remove 1", "/revise", "/remove x", "/evidence"])
def test_a_source_command_that_names_nothing_is_refused(cognitive, typing, capsys, line):
    typing(line)
    failure(capsys, "chat", f"artifact={cognitive}")
