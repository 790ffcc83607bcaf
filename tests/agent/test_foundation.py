import copy

import pytest
import torch
import transformers

from tensorcode.agent import Agent, generate
from tensorcode.errors import InputError
from tests import tiny


@pytest.fixture(scope="module", params=["llama", "gpt2"])
def folder(request, tmp_path_factory):
    return tiny.causal(tmp_path_factory.mktemp("causal"), request.param)


@pytest.fixture(scope="module")
def agent(folder):
    return Agent.from_foundation(folder, config={"max_tokens": 8})


def test_generation_equals_that_of_transformers(agent, folder):
    prompt = torch.tensor([agent.tokenizer.encode("why did the disk fail")[:-1]])
    reference = transformers.AutoModelForCausalLM.from_pretrained(folder)
    expected = reference.generate(prompt, max_new_tokens=8)[0, prompt.shape[1] :].tolist()
    text = generate(agent.model, agent.tokenizer, "why did the disk fail", 8)
    assert text and text == agent.tokenizer.decode(expected)


def test_a_reloaded_batch_equals_single_calls(agent, tmp_path):
    requests = ["why", "the network is slow and the database is down"]
    loaded = Agent.from_pretrained(agent.save_pretrained(tmp_path))
    assert loaded.predict_batch(requests) == [agent.predict_batch([r])[0] for r in requests]


def test_text_cannot_end_a_turn(agent):
    tokenizer = copy.deepcopy(agent.tokenizer)
    assert tokenizer.end_id not in tokenizer.bare("a [SEP] b")


def test_an_encoder_is_refused(tmp_path):
    with pytest.raises(InputError, match="causal"):
        Agent.from_foundation(tiny.encoder(tmp_path, auto_class="AutoModelForMaskedLM"))
