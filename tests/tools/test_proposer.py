import json
import math

import pytest
import torch

from tensorcode.errors import InputError
from tensorcode.tools import Decision, Investigator, Planner
from tensorcode.training import Trainer
from tests import tiny

EVIDENCE = [{"source_id": "log", "text": "the disk is full"}]
SHORT = {"max_new_tokens": 4, "max_input_tokens": 90}


@pytest.fixture(scope="module")
def writer(tmp_path_factory):
    return tiny.flan(tmp_path_factory.mktemp("writer"))


@pytest.fixture
def planner(tiny_bert, writer):
    torch.manual_seed(0)
    return Planner.from_foundations(tiny_bert, writer, generator_options=SHORT)


@pytest.fixture(scope="module")
def investigator(tiny_bert, writer, tmp_path_factory):
    return Decision.from_foundations(
        *(tiny_bert, writer, tiny.deberta_nli(tmp_path_factory.mktemp("nli"))),
        generator_options=SHORT,
        retrieval_repo=tiny_bert,
        retrieval_options={"pooling": "masked_mean", "normalize": True},
        verifier_max_tokens=64,
    ).eval()


def test_a_likelihood_is_the_probability_that_the_loss_implies(investigator):
    inputs = {"question": "why", "evidence": EVIDENCE}
    for proposal in investigator.propose(inputs):
        (tokens,) = investigator.generator.tokenizer.encode([proposal["text"]], 99)
        total = investigator.proposal_loss(inputs, proposal["text"]).item() * len(tokens.ids)
        assert math.log(proposal["likelihood"]) == pytest.approx(-total, rel=1e-4)


@pytest.mark.parametrize("which", ["planner", "investigator"])
def test_long_evidence_never_pushes_the_task_out_of_our_prompt(request, which):
    tool = request.getfixturevalue(which)
    inputs = {tool.keys.task: "why", "evidence": [{"source_id": "log", "text": "disk full. " * 99}]}
    prompt = tool.proposal_prompt(tool.bare_case(inputs))
    assert "disk full" in prompt.text and not prompt.tokens.cut
    assert all(proposal["input_truncated"] for proposal in tool.propose(inputs))
    with pytest.raises(InputError, match="too long"):
        tool.propose(inputs | {"conversation_context": [{"role": "user", "text": "a " * 99}]})


def test_blank_and_repeated_beams_are_dropped(planner, monkeypatch):
    beams = [" Disk  full ", "disk full", "slow"]
    monkeypatch.setattr(planner.generator, "generate_ids", lambda *_, **__: [beams])
    assert [plan["text"] for plan in planner({"goal": "a"})["candidates"]] == ["Disk  full", "slow"]
    beams[:] = ["", " "]
    receipt = planner.new_session()({"goal": "a"})
    assert receipt["selected_id"] is None and receipt["reason"] == "no_generated_plans"


def test_the_trainer_teaches_the_generator_alone(planner):
    trainer, ranker = Trainer.from_tool(planner, lr=0.05), planner.rank.query.module.weight.clone()
    inputs = {"mode": "proposal", "inputs": {"goal": "disk", "evidence": EVIDENCE}}
    planner.eval()
    first, *_, last = trainer.fit([trainer.capture(inputs, "a", source="test")], epochs=3)
    assert last < first and torch.equal(planner.rank.query.module.weight, ranker)


def test_loading_a_generator_without_its_prompts_says_so(planner, tmp_path):
    manifest = planner.save_pretrained(tmp_path) / "tensorcode_config.json"
    stored = json.loads(manifest.read_text())
    assert "Goal:" in stored.pop("prompts")["proposal"]
    manifest.write_text(json.dumps(stored))
    with pytest.warns(UserWarning, match="prompts"):
        Planner.from_pretrained(tmp_path)


def test_a_missing_part_is_named():
    tool = Investigator({"vocabulary": ["a"]})
    for call, part in ((tool.propose, "generator"), (tool.investigate, "verifier")):
        with pytest.raises(InputError, match=part):
            call({"question": "why"})
