import copy
import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf

from tensorcode.errors import InputError
from tensorcode.tools import Decision, Investigator, Planner
from tests import tiny
from tests.ranking import INPUTS, VOCABULARY, any_inputs, ranker, scores

PLANS = {"goal": INPUTS["question"], "plans": INPUTS["hypotheses"]}


@pytest.fixture(scope="module", params=["vocabulary", "foundation"])
def tool(request, tiny_bert):
    if request.param == "vocabulary":
        return ranker()
    return Investigator.from_foundation(tiny_bert, freeze_foundation=False, dimensions=8)


@settings(max_examples=15)
@given(st.lists(any_inputs, min_size=1, max_size=4), st.sampled_from([None, "zero", "bypass"]))
def test_a_padded_batch_scores_as_its_examples_do_alone(tool, batch, ablation):
    receipts = tool.predict_batch(batch, workspace_ablation=ablation)
    for inputs, receipt in zip(batch, receipts, strict=True):
        alone = tool(inputs, workspace_ablation=ablation)
        assert scores(receipt) == pytest.approx(scores(alone), abs=1e-5)
        assert receipt["attention_source_ids"] == alone["attention_source_ids"]
        np.testing.assert_allclose(receipt["attention"], alone["attention"], atol=1e-5)


def test_receipts_do_not_vary_with_dropout_and_leave_the_mode_alone(tool):
    assert tool.training
    assert scores(tool(INPUTS)) == pytest.approx(scores(tool(INPUTS)), abs=1e-6)
    assert all(module.training for module in tool.modules())


def test_the_loss_is_the_receipts_log_probability(tool):
    tool = copy.deepcopy(tool).eval()
    expected = -np.log(tool(INPUTS)["candidates"][1]["probability"])
    for target in ("network", 1, np.int64(1), [0, 1, 0], np.array([0, 1.0, 0]), torch.eye(3)[1]):
        assert tool.loss(INPUTS, target).item() == pytest.approx(expected, abs=1e-5)


def test_tools_survive_copying_and_pickling(tool):
    expected = scores(tool(INPUTS))
    for twin in (copy.deepcopy(tool), pickle.loads(pickle.dumps(tool))):
        assert scores(twin(INPUTS)) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("kind", ["bert", "roberta", "electra", "distilbert"])
def test_each_kind_of_foundation_round_trips(tmp_path, kind):
    tool = Decision.from_foundation(tiny.encoder(tmp_path / "private-place" / kind, kind))
    saved = tool.save_pretrained(tmp_path / "saved")
    assert scores(Decision.from_pretrained(saved)(INPUTS)) == scores(tool(INPUTS))
    assert "private-place" not in (saved / "tensorcode_config.json").read_text()


def test_cached_candidates_follow_the_weights(tiny_bert):
    tool = Investigator.from_foundation(tiny_bert, freeze_foundation=False)
    packed = []
    tool.rank.foundation.register_forward_pre_hook(lambda _, a: packed.append(len(a[0]["ids"])))
    before = scores(tool(INPUTS))
    assert scores(tool(INPUTS)) == pytest.approx(before, abs=1e-6)
    assert packed[1] < packed[0]
    for parameter in tool.rank.foundation.parameters():
        parameter.data.add_(torch.randn_like(parameter))
    assert scores(tool(INPUTS)) == pytest.approx(scores(copy.deepcopy(tool)(INPUTS)), abs=1e-6)


def test_cut_texts_are_flagged():
    receipt = ranker(max_tokens=3)(INPUTS)
    assert receipt["input_truncated"]
    assert receipt["truncated"] == {
        "question": True,
        "source_ids": ["log:1"],
        "candidate_ids": ["network"],
    }
    assert not ranker()(INPUTS)["input_truncated"]


def test_configuration_may_come_from_hydra_and_numpy():
    from_hydra = Investigator(OmegaConf.create({"vocabulary": VOCABULARY, "slots": 2}))
    from_numpy = Investigator({"vocabulary": np.array(VOCABULARY), "slots": np.int32(2)})
    assert json.dumps(from_hydra.configuration()) == json.dumps(from_numpy.configuration())


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"dimension": 4}, "did you mean 'dimensions'"),
        ({"slots": True}, "slots must be an integer"),
        ({"dimensions": 10**9}, "dimensions must be an integer from 1 to"),
        ({"vocabulary": ["Disk"]}, "can never match"),
        ({"vocabulary": ["disk full"]}, "can never match"),
        ({"vocabulary": ["a", "a"]}, "repeats 'a'"),
    ],
)
def test_bad_configuration_is_refused_by_name(config, message):
    with pytest.raises(ValueError, match=message):
        ranker(**config)


def test_a_limit_beyond_the_encoders_positions_is_refused(tiny_bert):
    with pytest.raises(ValueError, match="300 positions"):
        Investigator.from_foundation(tiny_bert, max_tokens=301)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"evidences": []}, "did you mean 'evidence'"),
        ({"question": "  "}, "question must be text"),
        ({"evidence": [{"text": "a"}]}, r"evidence\[0\] lacks the field 'source_id'"),
        ({"hypotheses": [{"id": 1, "text": "a"}]}, r"hypotheses\[0\].id must be"),
        ({"conversation_context": [{"role": "user", "text": "a " * 300}]}, "longer than 256"),
    ],
)
def test_bad_inputs_are_refused_by_field(change, message):
    with pytest.raises(ValueError, match=message):
        ranker()(INPUTS | change)


def test_non_finite_scores_select_nothing():
    tool = ranker()
    tool.rank.query.module.bias.data.fill_(torch.nan)
    with pytest.raises(ValueError, match="not finite"):
        tool(INPUTS)


def test_a_planner_learns_only_from_the_observed_plan():
    planner = ranker(Planner)
    predicted = scores(planner(PLANS))[1]
    loss = planner.loss(PLANS, {"candidate_id": "network", "outcome": np.float32(2)})
    assert loss.item() == pytest.approx((predicted - 2) ** 2, rel=1e-5)
    with pytest.raises(ValueError, match=r"target\[1\]"):
        planner.loss(PLANS, [1.0, None, 0.0])


def test_a_session_notes_revisions_and_refuses_a_doctored_file(tmp_path):
    tool, path = ranker(), tmp_path / "session.json"
    session = tool.new_session()
    first = session(INPUTS)["selected_id"]
    others = [h for h in INPUTS["hypotheses"] if h["id"] != first]
    second = session(INPUTS | {"hypotheses": others})
    assert (second["previous_selected_id"], second["revised"]) == (first, True)
    session.save(path)
    assert session.load(path, tool).history == session.history
    with pytest.raises(InputError, match="another tool or configuration"):
        session.load(path, ranker(slots=2))
    path.write_text(path.read_text().replace('"revised": true', '"revised": false'))
    with pytest.raises(InputError, match=r"history\[1\]: receipt.revised"):
        session.load(path, tool)


def test_a_vocabulary_tool_imports_no_framework(tmp_path):
    program = f"""
import sys
from tensorcode.tools import Investigator
Investigator.from_pretrained(sys.argv[1])({INPUTS})
print(sorted({{"lightning", "hydra", "datasets", "transformers"}} & set(sys.modules)))"""
    command = [sys.executable, "-c", program, ranker().save_pretrained(tmp_path)]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "[]\n"
