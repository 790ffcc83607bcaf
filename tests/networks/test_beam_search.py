import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tensorcode.networks.backbones.registry import BACKBONES
from tensorcode.tools import Chatbot
from tests import tiny


@pytest.fixture(scope="module")
def bot(tmp_path_factory):
    return Chatbot.from_foundation(tiny.flan(tmp_path_factory.mktemp("flan")), max_new_tokens=7)


@settings(max_examples=15)
@given(seed=st.integers(0, 999), count=st.integers(2, 5), ends=st.sampled_from([[3], [3, 2]]))
def test_beams_are_those_of_transformers(bot, seed, count, ends):
    head = bot.foundation.lm_head.weight
    with torch.no_grad():  # a wide row for the end tokens makes texts end at many lengths
        head.normal_(std=0.5, generator=torch.Generator().manual_seed(seed))[ends] *= 3
    bot.foundation.generation_config.eos_token_id = ends
    prompts = ["disk full", "why did the network fail", "a"]
    ours = bot.generate_beams(prompts, count=count)
    with pytest.MonkeyPatch.context() as patch:
        patch.delitem(BACKBONES, "t5")
        assert ours == bot.generate_beams(prompts, count=count)
