import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tensorcode.agent import (
    AgentDataLoader,
    CharTokenizer,
    EpisodicMemory,
    GPTModel,
    KVCache,
    WarmupCosineScheduler,
    WarmupLinearScheduler,
    sinusoidal_pe,
)
from tensorcode.errors import InputError


def test_characters_follow_the_four_special_tokens():
    tokenizer = CharTokenizer()
    tokenizer.build_vocab("hello world")
    assert tokenizer.encode("hello") == [1, 4, 5, 6, 6, 7, 2]
    assert tokenizer.encode("h?") == [1, 4, 3, 2]
    assert tokenizer.decode(torch.tensor([1, 4, 3, 2, 0])) == "h�"
    tokenizer.build_vocab("?h")
    assert (tokenizer.encode("h?"), tokenizer.vocab_size) == ([1, 4, 12, 2], 13)


@given(st.text())
def test_any_text_survives_its_own_vocabulary(text):
    tokenizer = CharTokenizer(text)
    assert tokenizer.decode(tokenizer.encode(text)) == text


@pytest.mark.parametrize("width", [6, 7])
def test_sinusoids_follow_the_formula(width):
    def entry(place, column):
        return (math.cos if column % 2 else math.sin)(place / 1e4 ** (column // 2 * 2 / width))

    expected = [[entry(place, column) for column in range(width)] for place in range(9)]
    torch.testing.assert_close(sinusoidal_pe(9, width), torch.tensor(expected))


def test_a_token_sways_only_later_logits(model):
    first, second = model([1, 5, 6, 7, 8]), model([1, 5, 9, 7, 8])
    assert first.shape == (5, model.vocab_size)
    assert torch.equal(first[:2], second[:2])
    assert (first[2:] != second[2:]).any(1).all()


def test_reading_in_pieces_through_the_cache_gives_the_same_logits(model):
    ids, cache = list(range(4, 24)), KVCache(2, 2)
    with torch.no_grad():
        pieces = [model(piece, cache) for piece in (ids[:7], ids[7:8], ids[8:])]
    torch.testing.assert_close(torch.cat(pieces), model(ids), atol=1e-4, rtol=1e-4)
    assert cache.fetch(1, 1)["k"].shape == (20, 8)


def test_the_cache_keeps_each_head_apart_as_it_grows():
    cache, keys = KVCache(3, 2), torch.randn(200, 4)
    for piece in keys.split(30):
        cache.store(2, 1, piece, -piece)
    entry = cache.fetch(2, 1)
    assert torch.equal(entry["k"], keys) and torch.equal(entry["v"], -keys)
    assert cache.fetch(2, 0) is None
    cache.reset()
    assert cache.fetch(2, 1) is None
    with pytest.raises(InputError, match="layer"):
        cache.fetch(3, 0)


def test_update_is_one_step_of_gradient_descent():
    model = GPTModel(10, 8, 2, 16, 1, 8)
    model([1, 4, 5]).logsumexp(1).sum().backward()
    expected = model.head.weight - 0.1 * model.head.weight.grad
    model.update(0.1)
    torch.testing.assert_close(model.head.weight, expected)
    assert model.head.weight.grad is None


@pytest.mark.parametrize("ids", [[], [1.5], [-1], [10_000], [4] * 25])
def test_bad_ids_are_refused(model, ids):
    with pytest.raises(InputError):
        model(ids)


def test_schedulers_warm_up_and_decay():
    cosine, linear = WarmupCosineScheduler(2, 10, 110), WarmupLinearScheduler(2, 10, 110)
    assert [linear.step(t) for t in (4, 10, 35, 110, 500)] == [1, 2, 1.5, 0, 0]
    assert [cosine.step(t) for t in (4, 10, 35, 110)] == pytest.approx([1, 2, 1 + 0.5**0.5, 0])


def test_the_loader_serves_each_sequence_once():
    sequences = [[4 + n] * n for n in range(1, 8)]
    loader, twin = AgentDataLoader(sequences, 3), AgentDataLoader(sequences, 3)
    assert next(iter(loader)).tolist() == [[5, 0, 0], [6, 6, 0], [7, 7, 7]]
    loader.shuffle(seed=1)
    twin.shuffle(seed=1)
    served = [ids for batch in loader.batches() for ids in batch]
    assert served != sequences == sorted(served)
    assert loader.batches() == twin.batches()
    assert [len(batch) for batch in loader] == [3, 3, 1]


def test_memory_finds_by_rare_words_and_forgets_the_oldest():
    memory = EpisodicMemory(3)
    memory.store("what is the capital of France?", "Paris")
    memory.store("what is the time?", "Noon")
    memory.store("what is the date?", "Monday")
    assert memory.search("FRANCE capital", 3) == [("what is the capital of France?", "Paris")]
    assert [reply for _, reply in memory.search("the france", 2)] == ["Paris", "Monday"]
    assert memory.search("zebra?") == memory.recent(0) == []
    memory.store("who wrote Hamlet?", "Shakespeare")
    assert memory.search("France") == []
    assert [reply for _, reply in memory.recent(2)] == ["Monday", "Shakespeare"]
    memory.clear()
    assert memory.recent() == memory.search("Hamlet") == []


def test_attention_written_out_for_training_equals_the_fused_kernel(model):
    ids = torch.arange(4, 44).view(2, 20)
    with torch.no_grad():
        fused = model(ids)
    torch.testing.assert_close(model(ids), fused, atol=1e-4, rtol=1e-4)
