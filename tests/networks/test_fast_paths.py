"""Each shortcut of the rankers computes what the plain way does."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from tensorcode.networks.backbones.encoder import CPU_PASS, token_states
from tensorcode.networks.backbones.foundation import Foundation, sped_up
from tensorcode.networks.batches import EXACT, Padding, Ragged
from tensorcode.networks.losses import cross_entropy, kl_divergence
from tensorcode.networks.packing import pack
from tensorcode.networks.rankers.scorer import Scorer
from tensorcode.networks.rankers.standard import RankerNetwork, ranking_batch
from tensorcode.networks.speedups.bags import bag_means, sparse_gradients
from tensorcode.networks.speedups.dropout import dropout
from tensorcode.tools import Investigator
from tests import tiny

token_rows = st.lists(st.lists(st.integers(0, 19), min_size=1, max_size=30), min_size=1, max_size=6)


@pytest.fixture(scope="module")
def bert_pair(tmp_path_factory):
    source = Foundation.find(tiny.encoder(tmp_path_factory.mktemp("bert")))
    return source.load_model("AutoModel"), source.load_model("AutoModel")


@pytest.mark.parametrize("padding", [EXACT, Padding(static=True)])
@pytest.mark.parametrize("kind", ["bert", "roberta", "electra", "distilbert", "mpnet"])
def test_packed_encoding_equals_one_text_at_a_time(tmp_path, kind, padding):
    source = Foundation.find(tiny.encoder(tmp_path, kind))
    plain, packed = source.load_model("AutoModel"), source.load_model("AutoModel")
    rows = [[2, 5, 0, 6, 3], [2], list(range(4, 44)), list(range(4, 40))]
    expected = torch.cat([plain(torch.tensor([row]))[0][0] for row in rows])
    states = token_states(packed, pack(Ragged.of(rows), padding))
    torch.testing.assert_close(states[: len(expected)], expected, atol=1e-5, rtol=0)


@given(token_rows)
def test_packed_gradients_equal_those_of_one_text_at_a_time(bert_pair, rows):
    plain, packed = bert_pair
    weights = torch.randn(sum(map(len, rows)), plain.config.hidden_size)
    one_by_one = torch.cat([plain(torch.tensor([row]))[0][0] for row in rows])
    gradients = [
        torch.autograd.grad((states * weights).sum(), list(model.encoder.parameters()))
        for model, states in (
            (plain, one_by_one),
            (packed, token_states(packed, pack(Ragged.of(rows)))),
        )
    ]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("kind", ["bert", "roberta"])
def test_quick_layers_and_several_passes_give_the_plain_models_states(tmp_path, kind):
    folder = tiny.encoder(tmp_path, kind, hidden_size=256, intermediate_size=256)
    plain = Foundation.find(folder).load_model("AutoModel")
    quick = sped_up(copy.deepcopy(plain))
    generator = torch.Generator().manual_seed(0)
    sizes = torch.randint(1, 120, (60,), generator=generator).tolist()
    rows = [torch.randint(20, (size,), generator=generator).tolist() for size in sizes]
    assert sum(sizes) > 2 * CPU_PASS
    with torch.no_grad():
        for some in (rows, rows[:1]):
            expected = torch.cat([plain(torch.tensor([row]))[0][0] for row in some])
            states = token_states(quick, pack(Ragged.of(some)))
            torch.testing.assert_close(states, expected, atol=1e-4, rtol=0)


@given(token_rows)
def test_sparse_bag_gradients_equal_dense_ones(rows):
    packed, gradients = pack(Ragged.of(rows)), []
    weights = torch.randn(len(rows), 4)
    for sparse in (False, True):
        table = nn.Embedding(20, 4)
        table.weight.grad = torch.zeros(20, 4)
        with sparse_gradients([table] * sparse):
            (bag_means(table, packed["ids"], packed["bounds"]) * weights).sum().backward()
        gradients.append(table.weight.grad)
    torch.testing.assert_close(*gradients)


def test_a_plain_loop_may_clear_gradients_between_the_loss_and_its_backward_pass():
    tool = Investigator({"vocabulary": ["a", "b"]})
    optimizer, losses = torch.optim.AdamW(tool.parameters(), lr=0.01), []
    hypotheses = [{"id": word, "text": word} for word in "ab"]
    for _ in range(5):
        losses.append(tool.loss({"question": "a", "hypotheses": hypotheses}, "a"))
        optimizer.zero_grad()
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0]


@given(token_rows)
def test_padding_for_graphs_changes_no_score(rows):
    network, count = RankerNetwork(20, 8, 2, 2), len(rows)
    parts = Ragged.of(rows), Ragged.of([[0], range(count)]), Ragged.of([range(count), [0]])
    exact, static = (ranking_batch(*parts, padding) for padding in (EXACT, Padding(static=True)))
    torch.testing.assert_close(
        network(static).scores[static["candidate_mask"]],
        network(exact).scores[exact["candidate_mask"]],
    )


def test_the_warm_start_is_a_dot_product_of_mean_embeddings():
    torch.manual_seed(0)
    network = RankerNetwork(20, 32, 4, 2)
    network.warm_start(scale=3.0)
    texts = [[1, 2, 3], [1, 2], [4, 5, 3]]
    means = torch.stack([network.encode.module.weight[ids].mean(0) for ids in texts])
    batch = ranking_batch(Ragged.of(texts), Ragged.of([[0]]), Ragged.of([[1, 2]]))
    torch.testing.assert_close(
        network(batch).scores[0], 3 * means[1:] @ means[0], atol=0.03, rtol=0.05
    )


def test_cheap_dropout_has_the_right_rate_and_follows_the_seed():
    results = []
    for _ in range(2):
        torch.manual_seed(0)
        results.append(dropout(torch.ones(1001, 333), 0.1))
    assert torch.equal(*results)
    assert (results[0] == 0).float().mean().item() == pytest.approx(0.1, abs=0.002)
    assert results[0].mean().item() == pytest.approx(1, abs=0.003)


def test_cheap_dropout_draws_unrelated_masks_of_any_size():
    torch.manual_seed(0)
    ones = torch.ones(5_000_000)  # more than one window
    first, second = (dropout(ones, 0.25) == 0 for _ in range(2))
    for both in (first & second, first[1:] & first[:-1]):
        assert both.float().mean().item() == pytest.approx(0.25**2, abs=0.001)
    times_dropped = sum((dropout(ones[:50], 0.25) == 0).float() for _ in range(2_000))
    assert ((times_dropped / 2_000 - 0.25).abs() < 0.05).all()


def test_losses_ignore_padding_and_agree_with_pytorch():
    scores, labels = torch.randn(5, 4), torch.tensor([0, 1, 2, 3, 0])
    padded, mask = nn.functional.pad(scores, (0, 2), value=9), torch.arange(6).expand(5, 6) < 4
    plain = nn.functional.cross_entropy(scores, labels, reduction="none")
    torch.testing.assert_close(
        cross_entropy(padded, labels[:, None], mask=mask, smoothing=0.2),
        nn.functional.cross_entropy(scores, labels, reduction="none", label_smoothing=0.2),
    )
    torch.testing.assert_close(
        cross_entropy(padded, labels[:, None], mask=mask, focal_gamma=2),
        plain * (1 - (-plain).exp()) ** 2,
    )
    teacher = padded.flip(0)
    expected = nn.functional.kl_div(
        scores.log_softmax(1), teacher[:, :4].softmax(1), reduction="sum"
    )
    torch.testing.assert_close(kl_divergence(padded, teacher, mask).sum(), expected)


@pytest.mark.parametrize(
    ("examples", "lists", "count"), [(1, 1, 5), (9, 1, 5), (9, 1, 4000), (9, 9, 4000)]
)
def test_the_scorer_is_its_perceptron_on_the_joined_features(examples, lists, count):
    scorer, q, c = Scorer(32), torch.randn(examples, 1, 32), torch.randn(lists, count, 32)
    plain = scorer.module(torch.cat(torch.broadcast_tensors(q, c, q * c, (q - c).abs()), 2))
    torch.testing.assert_close(scorer(q[:, 0], c), plain.squeeze(2))
    with torch.inference_mode():
        torch.testing.assert_close(scorer(q[:, 0], c), plain.squeeze(2))


@given(st.lists(st.integers(0, 150), min_size=1), st.data())
def test_taking_rows_gives_each_in_turn_however_they_lie(sizes, data):
    rows = [list(range(number, number + size)) for number, size in enumerate(sizes)]
    chosen = data.draw(st.lists(st.integers(0, len(rows) - 1), min_size=1))
    for order in (chosen, sorted(set(chosen))):
        taken = Ragged.of(rows).take(np.array(order))
        assert [taken[place].tolist() for place in range(len(order))] == [rows[n] for n in order]
