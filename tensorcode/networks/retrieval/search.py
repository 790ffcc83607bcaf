"""Where the right documents stand when a whole corpus is scored, and which wrong ones are near.

`scores` is [queries, documents]. `relevant` is [queries, P] and `own` is [queries]: document
indices, with -1 for none. A query's own text counts as neither right nor wrong.
"""

import torch
from torch import Tensor

CUTOFF = 10


def split_scores(scores: Tensor, relevant: Tensor, own: Tensor) -> tuple[Tensor, Tensor]:
    """The scores [Q, P] of the relevant documents and [Q, D + 1] of the others; -inf elsewhere."""
    # Index -1 lands in this extra column.
    others = torch.nn.functional.pad(scores, (0, 1), value=-torch.inf)
    queries = torch.arange(len(scores), device=scores.device).unsqueeze(1)
    right = others[queries, relevant]
    others[queries, torch.cat([relevant, own.unsqueeze(1)], 1)] = -torch.inf
    return right, others


def search_results(right: Tensor, others: Tensor, gains: Tensor) -> dict[str, Tensor]:
    """Each query's metrics. A tie goes to the wrong document, so equal scores earn nothing."""
    right, order = right.sort(descending=True)
    leaders, nearest = others.topk(min(CUTOFF, others.shape[1]))
    places = torch.arange(1, right.shape[1] + 1, device=right.device)
    ranks = places + (leaders.unsqueeze(1) >= right.unsqueeze(2)).sum(2)
    found = gains.gather(1, order) * (ranks <= CUTOFF)
    ideal = gains.sort(descending=True).values * (places <= CUTOFF)
    best_rank = 1 + (others >= right[:, :1]).sum(1)
    return {
        "ndcg_at_10": (found / (ranks + 1).log2()).sum(1) / (ideal / (places + 1).log2()).sum(1),
        "recall_at_10": (found > 0).sum(1) / (gains > 0).sum(1),
        "mrr": 1 / best_rank,
        "accuracy": best_rank == 1,
        "nearest_wrong": nearest[:, 0],
    }


def corpus_losses(right: Tensor, others: Tensor, temperature: float) -> Tensor:
    """[Q]: the training loss, with every document that is not relevant as a negative."""
    real = right > -torch.inf
    margins = (others / temperature).logsumexp(1, keepdim=True) - right / temperature
    return torch.where(real, torch.nn.functional.softplus(margins), 0).sum(1) / real.sum(1)


def hard_negatives(right: Tensor, others: Tensor, count: int, margin: float | None) -> Tensor:
    """[Q, count]: the nearest other documents, or -1.

    Those within `margin` of the best positive, or above it, are often relevant but unlabelled.
    """
    if margin is not None:
        others = others.masked_fill(others > right.amax(1, keepdim=True) - margin, -torch.inf)
    scores, documents = others.topk(min(count, others.shape[1]))
    return torch.where(scores > -torch.inf, documents, -1)
