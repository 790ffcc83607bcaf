"""What any release has stored still opens, and means the same."""

import shutil
from pathlib import Path

import pytest

from tensorcode.files import read_json
from tensorcode.tools import load_tool
from tensorcode.tools.planner import PlanExecutionResult
from tensorcode.tools.ranking_session import RankingSession
from tensorcode.training import Trainer, load_experience
from tests.ranking import INPUTS, scores
from tests.running import run
from tests.stored import ARTIFACTS, QUESTION, RELEASES, RUN, adam, last_validation_loss, loss_of


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name, autouse=True)
def expected(request, monkeypatch):
    monkeypatch.chdir(request.param)
    return read_json("expected.json")


@pytest.mark.parametrize("name", ARTIFACTS)
def test_artifacts_compute_what_they_did(expected, name):
    assert loss_of(load_tool(name)) == pytest.approx(expected[name], rel=1e-4)


def test_a_record_still_describes_its_weights(capsys):
    run("validate", "artifact=decision")
    assert "describes these weights" in capsys.readouterr().out


def test_a_stopped_run_goes_on_to_the_same_result(expected, tmp_path, capsys):
    shutil.copytree("run", tmp_path / "run")
    run("train", *RUN, f"output_dir={tmp_path / 'run'}")
    assert "Resuming from step 3" in capsys.readouterr().err
    now, then = (read_json(run / "evaluation.json") for run in (tmp_path / "run", Path("decision")))
    assert now["training"]["examples"] == then["training"]["examples"]
    # The first release left so few rows uncalibrated, so its record has the last loss.
    wanted = expected.get("last_loss", then["metrics"]["val"]["loss"])
    assert last_validation_loss(tmp_path / "run") == pytest.approx(wanted, abs=1e-3)


def test_a_classifier_is_as_confident_as_it_was(expected):
    receipt = load_tool("decision")(QUESTION)
    top = max(candidate["probability"] for candidate in receipt["candidates"])
    assert receipt["confidence"] == pytest.approx(expected.get("confidence", top), abs=1e-4)


def test_a_checkpoint_and_an_experience_train_on_as_they_did(expected):
    trainer = Trainer.from_tool(load_tool("investigator"), optimizer=adam)
    assert trainer.load_checkpoint("checkpoint") == {"next": 1}
    experience = load_experience("experience.json", operations=trainer.operations)
    assert trainer.fit([experience], epochs=2) == pytest.approx(expected["checkpoint"], abs=1e-3)


def test_a_ranking_session_goes_on():
    session = RankingSession.load("ranking_session.json", load_tool("investigator"))
    then, now = session.history[0]["receipt"], session(INPUTS)
    assert now["previous_selected_id"] == then["selected_id"]
    assert scores(now) == pytest.approx(scores(then), abs=1e-5)


@pytest.mark.parametrize(
    ("name", "file"),
    [("chatbot", "chat_session.json"), ("cognition", "cognitive_chat_session.json")],
)
def test_a_conversation_goes_on(name, file):
    bot = load_tool(name).load_session(file)
    bot("why")
    assert [turn["text"] for turn in bot.history if turn["role"] == "user"] == [QUESTION, "why"]


def test_a_cognitive_session_keeps_its_revision():
    mind = load_tool("cognition").investigator.load_cognitive_session("cognitive_session.json")
    assert [evidence.text for evidence in mind.active_evidence] == ["the disk is slow"]
    assert mind.state.selection_stale


def test_an_execution_keeps_what_it_observed():
    result = PlanExecutionResult.load("execution.json")
    assert result.stop_reason == "completed"
    assert [step.observation for step in result.experiences] == [{"outcome": 1.0}]
