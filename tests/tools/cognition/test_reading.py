"""What is made of each source's answer. The models are scripted."""

import json

import pytest
import torch

from tensorcode.tools.cognition import reading
from tests.cognition import bootstrap, evidence, script

LEADS, RESIGNED = "Alice leads the project.", "She resigned and Bob took over."
API, DATABASE = "The API uses port 8080.", "The database uses port 5432."
WHO, PORT = "Who leads the project?", "What port does the API use?"


@pytest.fixture(scope="module")
def bot(tmp_path_factory):
    return bootstrap(tmp_path_factory.mktemp("reader"), cognitive_policy=None)


def turn(question, *texts):
    sources = [{"source_id": f"s{number}", "text": text} for number, text in enumerate(texts)]
    return {"question": question, "evidence": sources}


def outcome(bot, question, *texts):
    """The reply and what it cites, or the reason and the answers that disagree."""
    (result,) = bot.answer_batch([turn(question, *texts)])
    assert json.loads(json.dumps(result)) == result
    why = result["abstention"]
    assert result["abstention_enforced"] == bool(why) != bool(result["citations"])
    for cited in why["sources"] if why else result["citations"]:
        assert texts[int(cited["source_id"][1:])][cited["start"] : cited["end"]] == cited["text"]
    if why:
        return why["reason"], [side["answer"] for side in why["sources"]]
    return result["text"], [cited["text"] for cited in result["citations"]]


def test_a_reply_cites_the_sentence_of_each_source_that_gives_it(bot, monkeypatch):
    script(monkeypatch, {"Alice Wu": "Alice Wu", "Alice": "Alice"})
    texts = f"It began in May. {LEADS} Ask Alice first.", API, "The lead is Alice Wu."
    assert outcome(bot, WHO, *texts) == ("Alice", [LEADS, texts[2]])


def test_a_sentence_that_needs_the_one_before_it_is_cited_with_it(bot, monkeypatch):
    script(monkeypatch, {"Alice": "Alice"}, {"^Alice leads it": "unknown"})
    text = "We have a project. Alice leads it."
    assert outcome(bot, WHO, f"Hello. {text}") == ("Alice", [text])


@pytest.mark.parametrize("other", ["80", "8080.5", "-8080"])
def test_sources_that_answer_differently_are_named(bot, monkeypatch, other):
    script(monkeypatch, {"listens": other, "API uses": "8080"})
    found = outcome(bot, PORT, API, f"It listens on {other}")
    assert found == ("sources_disagree", ["8080", other])


def test_a_fact_about_something_else_does_not_veto(bot, monkeypatch):
    replies = {"Later: The database": "5432", "API uses": "8080"}
    script(monkeypatch, replies, {"^The database": "contradiction"})
    assert outcome(bot, PORT, API, DATABASE) == ("8080", [API])
    assert outcome(bot, PORT, f"{API} {DATABASE}") == ("8080", [API])


@pytest.mark.parametrize(
    "texts",
    [
        [LEADS, RESIGNED],
        [f"{LEADS} {RESIGNED}"],
        [LEADS, API, RESIGNED],
        [*[f"Who leads project {number}?" for number in range(9)], LEADS, RESIGNED],
    ],
)
def test_an_update_that_speaks_in_pronouns_overrules(bot, monkeypatch, texts):
    script(
        monkeypatch, {"Later: She": "Bob", "Alice": "Alice"}, {"^She.*=> Alice": "contradiction"}
    )
    monkeypatch.setattr(
        "tensorcode.tools.cognition.inquiry.most_relevant",
        lambda *_: [texts.index(LEADS)] if len(texts) > 8 else range(len(texts)),
    )
    assert outcome(bot, WHO, *texts) == ("sources_disagree", ["Alice", "Bob"])


@pytest.mark.parametrize(
    ("question", "later", "expected"),
    [
        (WHO, "She no longer works here.", "sources_disagree"),
        (WHO, "She likes tea.", "Alice"),
        (WHO, "The fair was postponed.", "Alice"),
        ("Who started the project?", "She no longer works here.", "Alice"),
        ("Who started the project?", "That is a mistake.", "sources_disagree"),
    ],
)
def test_a_change_with_no_new_answer_counts_if_it_points_back(
    bot, monkeypatch, question, later, expected
):
    script(monkeypatch, {"Alice": "Alice"})
    assert outcome(bot, question, LEADS, later)[0] == expected


@pytest.mark.parametrize(
    ("question", "replies", "label", "expected"),
    [
        (WHO, {"": f"{LEADS} It began in May."}, "support", "nothing_found"),
        ("Who owns the mill?", {"": LEADS}, "support", "nothing_found"),
        (WHO, {"": "Alice"}, "contradiction", "nothing_found"),
        (WHO, {"conclude": "Yes", "": "Alice"}, "unknown", "Alice"),
        (WHO, {"conclude": "It's impossible to say", "": "Alice"}, "unknown", "nothing_found"),
        (WHO, {"conclude": "Yes", "": "Carol"}, "unknown", "nothing_found"),
        (WHO, {"conclude": "Yes", "": "the project"}, "unknown", "nothing_found"),
        ("Is Alice the lead?", {"": "Yes"}, "support", "yes"),
        ("Is Alice the lead?", {"": "No"}, "unknown", "nothing_found"),
        ("Is Alice the lead?", {"": "Alice"}, "support", "nothing_found"),
    ],
)
def test_an_answer_is_a_confirmed_quote_or_is_supported(
    bot, monkeypatch, question, replies, label, expected
):
    script(monkeypatch, replies, {"=> (?!Something)": label})
    assert outcome(bot, question, f"{LEADS} It began in May.")[0] == expected


def test_a_policy_that_asks_for_support_holds_for_quotes(tmp_path, monkeypatch):
    strict = bootstrap(tmp_path, cognitive_policy={"min_support": 0.7})
    script(monkeypatch, {"conclude": "Yes", "": "Alice"}, {"=> ": "unknown"})
    assert outcome(strict, WHO, LEADS) == ("nothing_found", [])


@pytest.mark.parametrize(
    ("draft", "supported", "is_used"),
    [
        ("It is Alice who leads the project.", True, True),
        ("Alice leads the project with Eve.", False, False),
        ("Bob leads the project.", True, False),
        ("", True, False),
    ],
)
def test_the_writer_words_the_reply_only_if_that_passes(
    bot, monkeypatch, draft, supported, is_used
):
    script(monkeypatch, {"Alice": "Alice"})
    monkeypatch.setattr(bot, "generate_batch", lambda _: [draft])
    label = bot.investigator.verifier.labels["support" if supported else "unknown"]
    monkeypatch.setattr(
        bot.investigator.verifier, "logits", lambda t: 9 * torch.eye(3)[[label] * len(t)]
    )
    assert outcome(bot, WHO, LEADS) == (draft if is_used else "Alice", [LEADS])


def test_an_update_is_seen_after_the_memory_that_it_follows(bot, monkeypatch):
    script(monkeypatch, {"Later: She": "Bob", "Alice": "Alice"})
    monkeypatch.setattr(bot.investigator, "extras", dict(bot.investigator.extras))
    bot.investigator.set_screening({"min_relevance": -1})
    mind = bot.investigator.new_cognitive_session(memory={"top_k": 1})
    mind.remember_all(evidence(a=LEADS, b=RESIGNED))
    receipt = mind.investigate(LEADS)
    assert [hit["evidence"]["id"] for hit in receipt["retrieval"]] == ["a"]
    assert [side["evidence_id"] for side in receipt["abstention"]["sources"]] == ["a", "b"]


def test_only_a_question_that_points_back_sees_the_conversation(bot, monkeypatch):
    script(monkeypatch, {"bakery opened.*When": "1998", "garage opened.*When": "2001"})
    prompts, ask = [], reading.ask
    monkeypatch.setattr(reading, "ask", lambda t, own: prompts.extend(own) or ask(t, own))
    session = bot.new_session()
    session(turn("Who owns the bakery?", "The bakery opened in 1998.", "A garage opened in 2001."))
    session("Who owns the garage?")
    assert not any("bakery?" in prompt for prompt in prompts[2:])
    assert session("When did it open?") == "2001"
    assert "garage?" in prompts[-1] and "bakery" not in prompts[-1]


def test_a_correction_holds_in_its_conversation(bot, monkeypatch, tmp_path):
    script(monkeypatch, {"Cy leads": "Cy", "Alice.*project": "Alice", "API uses.*port": "8080"})
    session = bot.new_session()
    session(turn(WHO, LEADS, API))
    session.correct("Bob")
    session.correct("Cy")
    session.save(tmp_path / "chat.json")
    session = bot.new_session().load(tmp_path / "chat.json")
    assert [session(q) for q in ("who leads the project", "Who runs the project?")] == ["Cy"] * 2
    assert session.last_result["citations"][0]["text"] == f"{WHO}\nCy"
    assert bot.new_session()(turn(WHO, LEADS)) == "Alice"
    session.correct("unanswerable")
    session("Who runs the project?")
    assert session.last_result["abstention"]["reason"] == "nothing_found"
