import pytest

from tensorcode.tools import Investigator
from tensorcode.tools.cognition import Evidence
from tests import tiny
from tests.cognition import evidence, judge_by_quotation

CLAIM = [{"id": "h", "text": "The database refused the connection."}]
STATED, UNRELATED = CLAIM[0]["text"], "The deploy finished at noon."
OPPOSED, LONG = "The database accepted the connection.", "Gardeners water roses daily. " * 60


@pytest.fixture(scope="module")
def wordwise(tmp_path_factory):
    tool = Investigator.without_ranker()
    tool.add_verifier(tiny.deberta_nli(tmp_path_factory.mktemp("nli")), verifier_max_tokens=200)
    return tool


@pytest.fixture
def tool(wordwise, monkeypatch):
    judge_by_quotation(wordwise, monkeypatch)
    monkeypatch.setattr(wordwise, "extras", dict(wordwise.extras))
    return wordwise


def accepted(tool, *texts):
    mind = tool.new_cognitive_session()
    mind.ingest([Evidence(str(number), text, "log") for number, text in enumerate(texts)])
    return not mind.investigate("What happened?", hypotheses=CLAIM)["abstained"]


@pytest.mark.parametrize("scope", ["source", "joint"])
@pytest.mark.parametrize(
    ("texts", "screened", "plain"),
    [
        ([STATED], True, True),
        ([STATED, UNRELATED], True, False),
        ([LONG, STATED], True, False),
        ([LONG + STATED + " " + LONG], True, False),
        ([UNRELATED], False, False),
        ([STATED, OPPOSED], False, False),
        ([STATED, LONG + OPPOSED], False, False),
        ([f"{STATED} {LONG}{OPPOSED}"], False, False),
        ([OPPOSED, *[UNRELATED] * 20, STATED], False, False),
        ([STATED, *[UNRELATED] * 20], True, False),
    ],
)
def test_only_a_relevant_contradiction_vetoes(tool, monkeypatch, scope, texts, screened, plain):
    monkeypatch.setitem(tool.config, "verification_scope", scope)
    assert accepted(tool, *texts) == screened
    tool.set_screening(None)
    assert accepted(tool, *texts) == plain


def test_sources_that_take_no_part_are_named_and_kept(tool):
    tool.set_screening({"max_sources": 1})
    mind = tool.new_cognitive_session()
    mind.ingest(evidence(a=UNRELATED, b=STATED))
    receipt = mind.investigate("What happened?", hypotheses=CLAIM)
    assert receipt["set_aside_evidence_ids"] == ["a"] and len(mind.active_evidence) == 2


def test_unrelated_memories_are_not_injected(tool):
    mind = tool.new_cognitive_session(memory={})
    mind.remember_all(evidence(a=UNRELATED, b=STATED))
    receipt = mind.investigate("Which database refused?", hypotheses=CLAIM)
    assert [hit["evidence"]["id"] for hit in receipt["retrieval"]] == ["b"]
    assert len(mind.retrieve("Which database refused?")) == 2


def test_settings_travel_with_the_artifact(tool, tmp_path):
    tool.set_screening({"veto_relevance": 0.5})
    assert Investigator.from_pretrained(tool.save_pretrained(tmp_path)).screening == tool.screening


def test_a_sentence_of_a_short_source_is_checked_alone(tool):
    source = {"source_id": "s", "text": f"{UNRELATED} {STATED} Nobody was paged."}
    (check,) = tool.verify(STATED, [source])["verifications"]
    assert STATED in [source["text"][piece["start"] : piece["end"]] for piece in check["pieces"]]


def test_a_supplied_hypothesis_is_cited_or_its_veto_is(tool):
    mind = tool.new_cognitive_session()
    mind.ingest(evidence(a=LONG + STATED))
    (cited,) = mind.investigate("What happened?", hypotheses=CLAIM)["citations"]
    assert cited["text"].endswith(STATED) and len(cited["text"]) < 100
    mind.ingest(evidence(b=OPPOSED))
    why = mind.investigate("What happened?", hypotheses=CLAIM)["abstention"]
    assert why["reason"] == "sources_disagree"
    assert [side["source_id"] for side in why["sources"]] == ["log:a", "log:b"]
