"""Each shortcut of the rankers computes what the plain way does."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from tensorcode.networks.bags import bag_means
from tensorcode.networks.batches import EXACT, Padding, Ragged
from tensorcode.networks.dropout import dropout
from tensorcode.networks.encoder import token_states
from tensorcode.networks.foundation import Foundation
from tensorcode.networks.losses import cross_entropy, kl_divergence
from tensorcode.networks.packing import pack
from tensorcode.networks.ranker import RankerNetwork, ranking_batch
from tensorcode.networks.workspace import Workspace
from tests import tiny

token_rows = st.lists(st.lists(st.integers(0, 19), min_size=1, max_size=30), min_size=1, max_size=6)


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
def test_sparse_bag_gradients_equal_dense_ones(rows):
    packed, gradients = pack(Ragged.of(rows)), []
    weights = torch.randn(len(rows), 4)
    for existing in (None, torch.zeros(20, 4)):
        table = nn.Parameter(torch.ones(20, 4))
        table.grad = existing
        (bag_means(table, packed["ids"], packed["bounds"]) * weights).sum().backward()
        gradients.append(table.grad)
    torch.testing.assert_close(*gradients)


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


def test_the_numpy_twin_reads_as_the_workspace_does_whatever_happens_to_its_weights():
    workspace, rows = Workspace(8, 3, 2), torch.randn(1, 5, 8)
    mask = torch.tensor([[True, True, False, True, False]])
    changes = [
        lambda: None,
        lambda: workspace.queries.data.add_(1),
        lambda: setattr(workspace.refine.bias_ih, "data", torch.randn(24)),
        lambda: setattr(workspace.value, "module", nn.Linear(8, 8, bias=False)),
    ]
    for change in changes:
        change()
        with torch.inference_mode():
            assert workspace._is_tiny(rows)
            through_numpy = workspace(rows, mask)
        torch.testing.assert_close(through_numpy, workspace(rows, mask))
