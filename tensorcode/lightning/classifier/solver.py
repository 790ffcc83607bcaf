"""Logistic regression with a margin, by L-BFGS."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from tensorcode.lightning.classifier.bases import Basis
from tensorcode.lightning.classifier.examples import Examples, Features, Linear
from tensorcode.lightning.classifier.products import Fixed
from tensorcode.networks.batches import Array

_HISTORY = 4
_SCORES_AT_ONCE = 2**18  # they stay in the processor's cache


@dataclass(frozen=True)
class Strengths:
    #: How much the rows count against the penalty, as a multiple of the usual.
    fit: float = 1.0
    #: At 0 the labels keep their odds of training, and at 1 all are taken to be equally likely.
    balance: float = 0.0


def head_starts(label_weights: Array, balance: float) -> Array:
    """Scores that labels get for nothing in training, so that rare ones have to earn more."""
    logs = np.log(label_weights.clip(1))
    return np.asarray(balance * (logs - logs.max()), np.float32)


def solve(basis: Basis, examples: Examples, strengths: Strengths, several: bool) -> Linear:
    """With `several`, each label is a yes-or-no question of its own."""
    size = max(_SCORES_AT_ONCE // examples.targets.shape[1], 1)
    if sparse.issparse(basis.design):  # each block makes a gradient for all words
        size = max(size, 4 * basis.design.shape[1])
    offsets = torch.from_numpy(head_starts(examples.label_weights(), strengths.balance))
    margin = 0.0 if several else basis.margin
    blocks = [
        _Block(basis.design[rows], examples.targets[rows], examples.weights[rows], margin, several)
        for rows in (slice(first, first + size) for first in range(0, len(examples), size))
    ]
    prior = torch.from_numpy(basis.prior)
    unknowns, fit = prior.clone(), strengths.fit * basis.usual_fit

    @torch.no_grad()
    def loss() -> float:
        weight = basis.expand(unknowns)
        gradient, apart = torch.zeros_like(weight), unknowns - prior
        total = sum(block.loss(weight, offsets, gradient) for block in blocks)
        penalty = apart.flatten().dot(apart.flatten()).item() / (2 * fit)
        unknowns.grad = basis.contract(gradient).add_(apart, alpha=1 / fit)
        return total + penalty

    options = {
        "max_iter": basis.iterations,
        "history_size": _HISTORY,
        "line_search_fn": "strong_wolfe",
    }
    torch.optim.LBFGS([unknowns], **options).step(loss)  # type: ignore[arg-type]
    return basis.linear(unknowns.numpy())


class _Block:
    def __init__(
        self,
        rows: Features,
        targets: sparse.csr_array,
        weights: Array,
        margin: float,
        several: bool,
    ) -> None:
        self.rows, self.margin, self.several = Fixed(rows), margin, several
        found = targets.tocoo()
        self.places = torch.from_numpy(found.row.astype(np.int64) * targets.shape[1] + found.col)
        self.shares = torch.from_numpy(found.data)
        self.weights = torch.from_numpy(weights)
        self.weighted_shares = torch.from_numpy(found.data * weights[found.row])

    def loss(self, weight: Tensor, offsets: Tensor, gradient: Tensor) -> float:
        """It also adds its gradient."""
        scores = self.rows.times(weight).add_(offsets)
        scores.view(-1).index_add_(0, self.places, self.shares, alpha=-self.margin)
        if self.several:
            totals, slopes = torch.nn.functional.softplus(scores).sum(1), scores.sigmoid()
        else:
            # Far smaller probabilities would be denormal, which makes products very slow.
            top = scores.amax(1, keepdim=True)
            slopes = (scores - top).clamp_(min=-30).exp_()
            sums = slopes.sum(1, keepdim=True)
            totals, slopes = (top + sums.log()).squeeze(1), slopes.div_(sums)
        slopes *= self.weights.unsqueeze(1)
        slopes.view(-1).index_add_(0, self.places, self.weighted_shares, alpha=-1)
        gradient += self.rows.times(slopes, transposed=True)
        wanted = scores.view(-1)[self.places].dot(self.weighted_shares)
        return (totals.dot(self.weights) - wanted).item()
