import copy
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tensorcode.errors import InputError
from tensorcode.tools import Chatbot
from tests.cognition import bootstrap, evidence, fail, injected, script


def turn(number, text="the disk is full"):
    sources = [{"source_id": f"log:{number}", "text": f"{text} {number}"}]
    return {"question": f"why did {number} fail", "evidence": sources}


def outline(receipt):
    candidates = receipt["cognition"]["candidates"]
    return receipt["text"], [(c["id"], round(c["predicted_score"], 3)) for c in candidates]


@pytest.fixture(scope="module")
def plain_policy(tmp_path_factory):
    limits = {"max_records": 12, "max_input_tokens": 64, "memory": {"capacity": 3, "top_k": 1}}
    return bootstrap(tmp_path_factory.mktemp("plain"), screening=None, **limits).eval()


@pytest.fixture(scope="module")
def together(tmp_path_factory):
    return bootstrap(tmp_path_factory.mktemp("together"), screening={"read_apart": False})


def test_a_batch_and_threads_give_what_single_sessions_do(bot):
    def converse(number):
        session = bot.new_session()
        session(turn(number))
        return session.last_result

    alone = [outline(converse(number)) for number in range(4)]
    assert list(map(outline, bot.answer_batch([turn(number) for number in range(4)]))) == alone
    with ThreadPoolExecutor(4) as pool:
        assert list(map(outline, pool.map(converse, range(4)))) == alone
    assert bot.investigator.generator.foundation.training


def test_threads_on_one_session_lose_no_turn(bot):
    session = bot.new_session()
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(session, map(turn, range(3))))
    assert len(session.history) == 6 and len(session.mind.active_evidence) == 3


def test_a_turn_that_fails_at_any_stage_changes_nothing(bot, monkeypatch):
    session = bot.new_session()
    session(turn(0))
    before, result = session.snapshot(), session.last_result
    change = turn(1) | {"revisions": [{"evidence_id": "log:0", "text": "slow"}]}
    with injected():
        session(change, on_text=fail)
    for wrong in ({"remove_evidence": ["absent"]}, {"evidences": []}, {"evidence": [{}]}):
        with pytest.raises(InputError):
            session(change | wrong)
    script(monkeypatch, {"disk": "disk"})
    monkeypatch.setattr(bot, "generate_batch", fail)
    with injected():
        session(change)
    assert session.snapshot() == before and session.last_result is result


@pytest.mark.parametrize("which", ["bot", "plain_policy"])
def test_a_long_question_or_source_blocks_no_later_turn(request, which):
    session = request.getfixturevalue(which).new_session()
    session("why " * 700)
    session(turn(0))
    assert session.last_result["conversation_context_truncated"]
    session(turn(1, "the network is slow. " * 200))
    assert len(session.history) == 6


@pytest.mark.parametrize("which", ["bot", "together", "plain_policy"])
def test_a_shortened_source_is_reported_apart_from_a_cut_prompt(request, which):
    session = request.getfixturevalue(which).new_session()
    session(turn(1, "the network is slow. " * 200))
    (shortened,) = session.last_result["source_truncation"]
    assert 0 < shortened["included_characters"] < shortened["original_characters"]
    assert not session.last_result["input_truncated"]
    session("why " * 700)
    assert session.last_result["input_truncated"]


@pytest.mark.filterwarnings("ignore:The session is at")
def test_a_full_session_goes_on_and_names_all_that_it_gives_up(plain_policy, tmp_path):
    session, dropped = plain_policy.new_session(), []
    with pytest.warns(UserWarning, match="dropped_evidence_ids"):
        for number in range(12):
            session(turn(number))
            dropped += session.last_result["dropped_evidence_ids"]
            if number == 5:
                session.new_episode()
    held = {record.id for record in session.cognitive_state.evidence} | {
        *session.mind.memory.entries
    }
    assert held | set(dropped) == {f"log:{number}" for number in range(12)}
    for number in range(12):
        session({"question": "why", "revisions": [{"evidence_id": "log:11", "text": f"v{number}"}]})
    session.save(tmp_path / "chat.json")
    loaded = plain_policy.new_session().load(tmp_path / "chat.json")
    assert loaded.mind.active_evidence[-1].text == "v11" and loaded.cognitive_state.excess <= 0


def test_a_draft_that_fails_its_check_is_never_shown(together, monkeypatch):
    bot, shown = together, []
    session = bot.new_session()
    monkeypatch.setattr(type(session.mind.policy), "accepts", lambda _, text, **__: "id" in text)
    reply = session(turn(0), on_text=shown.append)
    assert session.last_result["cognition"]["selected_id"]
    assert shown == [reply] == [bot.prompts.render("abstention")]
    assert session.last_result["abstention"] and not session.last_result["citations"]


def test_erasing_reaches_memory_and_replies(bot, monkeypatch):
    session = bot.new_session()
    script(monkeypatch, {"secret": "secret"})
    assert session(turn(0, "secret")) == "secret"
    session.remember_all(evidence(kept="the disk is full"))
    session.erase_evidence("log:0")
    saved = json.dumps(session.snapshot())
    assert "secret" not in saved and "the disk is full" in saved


def test_an_artifact_keeps_prompts_screening_and_its_sessions(bot, tmp_path):
    original = copy.deepcopy(bot)
    original.investigator.set_screening({"max_sources": 3})
    original(turn(0))
    original.save_session(tmp_path / "chat.json")
    loaded = Chatbot.from_pretrained(original.save_pretrained(tmp_path / "bot"))
    assert loaded.investigator.screening.max_sources == 3 and bot.history == ()
    assert loaded.prompts.given.keys() >= {"proposal", "source", "answer", "abstention"}
    assert not loaded.load_session(tmp_path / "chat.json").cognitive_state.selection_stale
    assert loaded(turn(1)) == original(turn(1))
    assert outline(loaded.last_result) == outline(original.last_result)


@pytest.mark.parametrize(
    "wrong", [{"proposal_count": 17}, {"policy": []}, {"memory": {"size": 1}}, {"colour": 1}]
)
def test_bad_cognition_settings_are_refused(bot, wrong):
    with pytest.raises(InputError, match="cognition"):
        bot.add_cognition(bot.investigator, wrong)
