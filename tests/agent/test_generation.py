from collections import Counter
from random import Random

import pytest
import torch

from tensorcode.agent import EOS, Agent, CharTokenizer, generate
from tensorcode.agent.sampling import STRATEGIES, Sampling
from tensorcode.errors import InputError

PROMPTS = ["", "a", "to be or not", "a prompt that is longer than the whole window"]


def test_greedy_generation_equals_repeated_forward_passes(model, tokenizer):
    ids = tokenizer.encode("to be")[:-1]
    while len(ids) < 21 and ids[-1] != EOS:
        ids.append(int(model(ids)[-1].argmax()))
    assert "to be" + generate(model, tokenizer, "to be", 15) == tokenizer.decode(ids)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_cached_batched_and_plain_generation_agree_past_the_window(model, tokenizer, strategy):
    def single(prompt, **options):
        return generate(model, tokenizer, prompt, 40, strategy, 0.8, seed=3, **options)

    plain = [single(prompt, use_cache=False) for prompt in PROMPTS]
    assert max(map(len, plain)) > model.max_seq
    assert [single(prompt) for prompt in PROMPTS] == plain
    config = {"task": "text", "max_tokens": 40, "strategy": strategy, "temperature": 0.8, "seed": 3}
    batched = Agent(model, tokenizer, config=config).predict_batch(PROMPTS)
    assert [reply["text"] for reply in batched] == plain


def test_the_cache_leaves_one_token_to_read_a_step(model, tokenizer):
    widths = []
    with model.embedding.register_forward_pre_hook(lambda _, ids: widths.append(ids[0].shape[1])):
        generate(model, tokenizer, "abc", 4)
    assert widths == [4, 1, 1, 1]
    assert model.training


def test_a_seed_repeats_a_sample(model, tokenizer):
    first, again, other = (
        generate(model, tokenizer, "a", 12, "topp", seed=seed) for seed in (0, 0, 1)
    )
    assert first == again != other


@pytest.mark.parametrize(
    ("sampling", "expected"),
    [
        (Sampling("temperature"), [0.1, 0.4, 0.2, 0.3]),
        (Sampling("temperature", 0), [0, 1, 0, 0]),
        (Sampling("topk", 1e-40, top_k=99), [0, 1, 0, 0]),
        (Sampling("topk", 0.5, top_k=2), [0, 16 / 25, 0, 9 / 25]),
        (Sampling("topp", 1, top_p=0.8), [0, 4 / 9, 2 / 9, 3 / 9]),
        (Sampling("topp", 0.5, top_p=0.8), [0, 16 / 25, 0, 9 / 25]),
    ],
)
def test_draws_follow_the_tempered_and_cut_distribution(sampling, expected):
    logits = torch.tensor([0.1, 0.4, 0.2, 0.3]).log().expand(8000, 4)
    counts = Counter(sampling.choose(logits, [Random(0)] * 8000).flatten().tolist())
    assert [counts[token] / 8000 for token in range(4)] == pytest.approx(expected, abs=0.02)
    assert set(counts) == {token for token, share in enumerate(expected) if share}


@pytest.mark.parametrize(
    "options",
    [{"strategy": "beam"}, {"temperature": -1}, {"top_k": 0}, {"top_p": 0}, {"max_tokens": 0}],
)
def test_bad_settings_are_named(model, tokenizer, options):
    with pytest.raises(InputError, match=next(iter(options))):
        generate(model, tokenizer, "a", **options)


def test_a_vocabulary_that_outgrew_its_model_is_refused(model):
    with pytest.raises(InputError, match="before the model"):
        generate(model, CharTokenizer("".join(map(chr, range(300)))), "a")
