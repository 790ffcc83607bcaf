import json

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tensorcode.errors import InputError
from tensorcode.text.prompts import transcript
from tensorcode.tools import Chatbot
from tests import tiny

LIMIT = 40


@pytest.fixture(scope="module")
def bot(tiny_t5):
    torch.manual_seed(0)
    return Chatbot.from_foundation(tiny_t5, max_input_tokens=LIMIT, max_new_tokens=4, max_turns=3)


@given(sizes=st.lists(st.integers(1, 45), min_size=1, max_size=5), system=st.booleans())
def test_the_receipt_lists_exactly_what_the_model_saw(bot, sizes, system):
    session = bot.new_session(system="slow" if system else None)
    for turn, size in enumerate(sizes):
        offered = len(session.history) + 1 + system
        message = " ".join(["disk"] * size)
        reply, receipt = session(message), session.last_result
        prompt = transcript(receipt["evidence"])
        assert not bot.tokenizer.encode([prompt], LIMIT)[0].cut
        assert bot.generate_batch([prompt]) == [reply]
        assert receipt["source_ids"][-1] == f"turn-{2 * turn}"
        whole = len(receipt["evidence"]) == offered and receipt["evidence"][-1]["text"] == message
        assert receipt["input_truncated"] != whole


def test_only_as_many_old_turns_are_dropped_as_need_be(bot):
    roles = ["user", "assistant"] * 3 + ["user"]
    messages = [{"role": role, "text": "disk full"} for role in ["system", *roles]]
    (prompt,) = bot.chat_prompts([messages])
    assert prompt.messages == [messages[0], *messages[-3:]] and prompt.tokens.cut


def test_streamed_pieces_make_up_the_reply(tmp_path):
    pieces = []
    reply = Chatbot.from_foundation(tiny.flan(tmp_path)).new_session()("why", on_text=pieces.append)
    assert "".join(pieces) == reply and len(pieces) > 1


def test_a_failed_turn_changes_nothing(bot, monkeypatch):
    session = bot.new_session()
    session("why")
    before = session.history, session.last_result
    monkeypatch.setattr(bot.memory_gate, "data", torch.tensor(torch.nan))
    with pytest.raises(InputError, match="NaN"):
        session("what")
    assert (session.history, session.last_result) == before


def test_a_loaded_session_goes_on_like_the_saved_one(bot, tmp_path):
    session = bot.new_session()
    for message in ("why", "what", "slow", "down"):
        session(message)
    session.save(tmp_path / "chat.json")
    loaded = bot.new_session().load(tmp_path / "chat.json")
    assert loaded.last_result is None and loaded.history[0]["source_id"] == "turn-2"
    assert (loaded("full"), loaded.last_result) == (session("full"), session.last_result)


@pytest.mark.parametrize(
    "damage",
    [
        lambda stored: stored.update(format=2),
        lambda stored: stored.update(model=["other"]),
        lambda stored: stored.update(extra=1),
        lambda stored: stored.update(history=stored["history"] * 4),
        lambda stored: stored["history"].pop(),
        lambda stored: stored["history"].reverse(),
        lambda stored: stored["history"][0].update(source_id=0),
        lambda stored: stored["history"][1].update(source_id="turn-3"),
        lambda stored: stored["history"][1].update(role="user"),
        lambda stored: stored["history"][1].update(text=None),
    ],
)
def test_a_damaged_session_is_refused_and_changes_nothing(bot, tmp_path, damage):
    session, path = bot.new_session(), tmp_path / "chat.json"
    session("why")
    stored, before = json.loads(json.dumps(session.snapshot())), session.history
    damage(stored)
    path.write_text(json.dumps(stored))
    with pytest.raises(InputError, match=r"chat\.json"):
        session.load(path)
    assert session.history == before
