import copy
import json
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tensorcode.errors import InputError
from tensorcode.tools.cognition import Assessment, Evidence
from tensorcode.tools.cognition.memory import _falling
from tensorcode.tools.cognition.session import CognitiveSession
from tests.cognition import OPEN, damaged, evidence, fail, injected

HYPOTHESES = [{"id": "h", "text": "disk full"}, {"id": "g", "text": "network slow"}]


def used(tool, **options):
    mind = tool.new_cognitive_session(policy=OPEN, memory={}, **options)
    mind.ingest(evidence(a="the disk is full", b="the network is slow", c="secret one"))
    for name in "abc":
        mind.remember(name, question="why")
    mind.revise_evidence("a", "the disk was full")
    mind.remove_evidence("b")
    mind.investigate("why", hypotheses=HYPOTHESES)
    return mind


def test_a_saved_session_goes_on_as_the_original_does(tool, tmp_path):
    mind = used(tool)
    mind.save(tmp_path / "mind.json")
    loaded = tool.load_cognitive_session(tmp_path / "mind.json")
    assert loaded.state == mind.state and not loaded.state.selection_stale
    ours, theirs = (each.investigate("what") for each in (mind, loaded))
    scores = [[c["predicted_score"] for c in own.pop("candidates")] for own in (ours, theirs)]
    assert ours == theirs and scores[0] == pytest.approx(scores[1], abs=1e-5)
    assert loaded.state == mind.state
    assert pickle.loads(pickle.dumps(mind)).snapshot() == mind.snapshot()


NAMES = st.sampled_from("abcd")
CALLS = st.one_of(
    st.tuples(st.just("ingest"), NAMES.map(lambda name: evidence(**{name: f"disk {name}"}))),
    st.tuples(st.just("revise_evidence"), NAMES, st.sampled_from(["slow", " "])),
    st.tuples(st.sampled_from(["remove_evidence", "erase_evidence", "remember"]), NAMES),
    st.just(("new_episode",)),
    st.just(("investigate", "why")),
)


@settings(max_examples=15)
@given(calls=st.lists(CALLS, min_size=8, max_size=14))
def test_any_calls_leave_a_loadable_session_and_refused_ones_change_nothing(tool, calls):
    mind = tool.new_cognitive_session(memory={"capacity": 2}, max_records=7)
    for name, *arguments in calls:
        before = mind.snapshot()
        try:
            getattr(mind, name)(
                *arguments, **{"hypotheses": HYPOTHESES} if "why" in arguments else {}
            )
        except InputError:
            assert mind.snapshot() == before
    assert CognitiveSession.restored(tool, mind.snapshot()).snapshot() == mind.snapshot()


def test_a_failure_of_a_model_or_a_disk_changes_nothing(tool, tmp_path, monkeypatch):
    mind, path = used(tool), tmp_path / "mind.json"
    mind.save(path)
    monkeypatch.setattr(tool.rank.foundation, "forward", fail)
    monkeypatch.setattr("os.fsync", fail)
    for call in (lambda: mind.revise_evidence("a", "new"), lambda: mind.investigate("how")):
        with injected():
            call()
    assert mind.snapshot() == json.loads(path.read_text())
    mind.new_episode()
    with injected():
        mind.save(path)
    assert json.loads(path.read_text())["episode"] == 0 and list(tmp_path.iterdir()) == [path]


def test_stale_conclusions_make_way_but_evidence_never_does(tool):
    mind = tool.new_cognitive_session(max_records=10)
    mind.ingest(evidence(a="disk", b="slow"))
    for number in range(8):
        mind.investigate("why", hypotheses=[h | {"id": f"{h['id']}{number}"} for h in HYPOTHESES])
    state = mind.state
    assert sum(not state.is_stale(assessment) for assessment in state.assessments) == 4
    with pytest.raises(InputError, match="max_records"):
        mind.ingest([Evidence(str(number), "disk", "log") for number in range(9)])
    assert mind.state == state and len(state.evidence) == 2


def test_erased_evidence_is_in_no_file(tool):
    mind = used(tool)
    mind.revise_evidence("c", "secret two")
    mind.investigate("why", hypotheses=[{"id": "quote", "text": "secret two"}])
    mind.remove_evidence("c")
    assert "secret" in json.dumps(mind.snapshot())
    mind.erase_evidence("c")
    assert "secret" not in json.dumps(mind.snapshot())
    assert [hit.evidence.text for hit in mind.retrieve("secret")] == ["the disk was full"]


def test_memory_filled_in_bulk_is_searched_by_cosine_and_can_be_revised(tool):
    records = [Evidence(f"m{n}", f"disk {n} " + "slow " * (n % 7), "notes") for n in range(90)]
    mind = tool.new_cognitive_session(memory={"capacity": 90}, max_records=12)
    mind.remember_all(records)
    encoder = tool.rank.foundation.model
    ids = [tokens.ids for tokens in tool.tokenize(["disk 3", *(r.text for r in records)])]
    plain = copy.deepcopy(encoder)
    plain.config._attn_implementation = "eager"
    query, *rows = (plain(torch.tensor([row]))[0][0].mean(0) for row in ids)
    cosines = torch.cosine_similarity(torch.stack(rows), query).sort(descending=True)[0]
    scores = [hit.score for hit in mind.retrieve("disk 3", k=90)]
    assert scores == pytest.approx(cosines.tolist(), abs=1e-5)
    for record in records[:6]:  # the copies that hits leave in the state make way
        assert mind.investigate(record.text, hypotheses=HYPOTHESES[:1])["evidence"][0] == vars(
            record
        )
    with pytest.raises(InputError, match="capacity of 91"):
        mind.remember_all(evidence(extra="disk"))
    mind.revise_evidence("m80", "the user is down")
    assert mind.retrieve("the user is down", k=1)[0].evidence.id.startswith("m80@")


@given(scores=st.lists(st.integers(0, 5), max_size=12))
def test_sorting_only_the_head_keeps_the_stable_order(scores):
    expected = sorted(range(len(scores)), key=lambda row: -scores[row])
    assert list(_falling(np.array(scores), head=3)) == expected


def test_new_weights_make_conclusions_stale_and_memory_needs_rebuilding(tool):
    mind = used(copy.deepcopy(tool))
    revision, before = mind.state.revision, mind.retrieve("disk")
    with torch.no_grad():
        mind.tool.rank.foundation.model.embeddings.word_embeddings.weight.mul_(-1)
    assert mind.state.selection_stale and mind.state.revision == revision + 1
    with pytest.raises(InputError, match="rebuild_memory"):
        mind.retrieve("disk")
    mind.rebuild_memory()
    assert {h.evidence for h in mind.retrieve("disk")} == {h.evidence for h in before}


@pytest.mark.parametrize("copy_memory", [True, False])
def test_a_fork_shares_memory_only_if_asked(tool, copy_memory):
    mind = tool.new_cognitive_session(memory={})
    fork = mind.fork(copy_memory=copy_memory)
    fork.ingest(evidence(a="disk"))
    fork.remember("a")
    assert mind.active_evidence == () and len(mind.retrieve("disk")) == (not copy_memory)


def test_records_and_settings_are_checked(tool):
    with pytest.raises(TypeError):
        Assessment("e", "h", {"support": 1.0}, "model").scores["support"] = 0
    with pytest.raises(TypeError):
        tool.new_cognitive_session(memory=True)
    for options in ({"policy": {"min_suport": 1}}, {"memory": {"top_k": -1}}, {"max_records": 0}):
        with pytest.raises(InputError):
            tool.new_cognitive_session(**options)


@pytest.fixture(scope="module")
def snapshot(tool):
    return used(tool).snapshot()


@settings(max_examples=250)
@given(data=st.data())
def test_a_damaged_snapshot_is_refused_or_usable(tool, snapshot, data):
    try:
        mind = CognitiveSession.restored(tool, data.draw(damaged(snapshot)))
    except InputError:
        return
    assert set(mind.active_evidence) <= set(mind.ledger.state.evidence)
    assert mind.snapshot().keys() == snapshot.keys()
