import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tensorcode.networks.retrieval import search

DOCUMENT = st.tuples(st.integers(0, 6), st.sampled_from([0, 0, 0, 1, 2]))


@given(st.lists(DOCUMENT, min_size=1, max_size=30).filter(lambda found: found[0][1]))
def test_metrics_are_those_of_the_sorted_list(documents):
    documents = [(score - gain / 100, gain) for score, gain in documents]
    relevant = [index for index, (_, gain) in enumerate(documents) if gain]
    gains = torch.tensor([[documents[index][1] for index in relevant] + [0.0]])
    own_text = 99.0
    scores = torch.tensor([[score for score, _ in documents] + [own_text]])
    split = search.split_scores(
        scores, torch.tensor([[*relevant, -1]]), torch.tensor([len(documents)])
    )
    found = {name: value.item() for name, value in search.search_results(*split, gains).items()}

    def gain_at_10(ranked):
        return sum(gain / math.log2(rank + 2) for rank, gain in enumerate(ranked[:10]))

    ranked = [gain for _, gain in sorted(documents, reverse=True)]
    ideal = gain_at_10(sorted(ranked, reverse=True))
    assert found["ndcg_at_10"] == pytest.approx(gain_at_10(ranked) / ideal, abs=1e-6)
    assert found["recall_at_10"] == pytest.approx(sum(map(bool, ranked[:10])) / len(relevant))
    assert found["mrr"] == pytest.approx(1 / (1 + list(map(bool, ranked)).index(True)))
    assert found["accuracy"] == bool(ranked[0])


def test_equal_scores_earn_nothing():
    split = search.split_scores(torch.ones(1, 20), torch.tensor([[0]]), torch.tensor([-1]))
    found = search.search_results(*split, torch.ones(1, 1))
    assert (found["ndcg_at_10"], found["mrr"]) == (0, torch.tensor(1 / 20))


def test_mining_skips_documents_that_may_be_relevant():
    scores = torch.tensor([[0.7, 0.9, 0.68, 0.2, 0.5]])
    split = search.split_scores(scores, torch.tensor([[0]]), torch.tensor([-1]))
    assert search.hard_negatives(*split, 3, margin=0.05).tolist() == [[4, 3, -1]]
    assert search.hard_negatives(*split, 3, margin=None).tolist() == [[1, 2, 4]]
