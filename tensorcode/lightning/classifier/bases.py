"""The coordinates in which a linear classifier is fitted.

Rows are scaled to one length for the fit. The network cannot do that, and need not: a row's scale
changes neither its best label nor the sign of a score, as the bias is scaled with it.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import count

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from tensorcode.lightning.classifier.examples import Examples, Features, Linear, sparse_rows, unit
from tensorcode.lightning.classifier.products import Fixed
from tensorcode.networks.batches import Array, Ragged

_SHRINKAGE = 4.0
_CENTRE_LENGTH = 20.0
_CONSTANT = 0.3  # the feature that carries the bias, beside others of a length near 1
_PIECE_WEIGHT = 2.0
_LONGEST_WORD = 30
#: The solver keeps about twenty copies of its unknowns.
MOST_UNKNOWNS = 20_000_000


class Basis:
    """`design @ expand(unknowns)` are the scores. The penalty pulls the unknowns to `prior`."""

    design: Features
    prior: Array
    #: By how much the right label has to lead in the loss.
    margin: float
    #: What `Strengths.fit` is multiplied by.
    usual_fit: float
    #: More were no better on held-out rows.
    iterations = 18

    def expand(self, unknowns: Tensor) -> Tensor:
        return unknowns

    def contract(self, gradient: Tensor) -> Tensor:
        return gradient

    def linear(self, unknowns: Array) -> Linear:
        raise NotImplementedError


class EncodingBasis(Basis):
    """Directions in which a label's own rows vary count for less. Labels start at their centres."""

    margin, usual_fit = 2.0, 10.0

    def __init__(self, examples: Examples, several: bool) -> None:
        rows = unit(examples.features)
        shares = examples.targets / examples.targets.sum(1).clip(1)[:, None]
        apart = torch.from_numpy(rows - shares @ examples.label_means(rows)).float()
        spreads, axes = (part.numpy() for part in torch.linalg.eigh(apart.T @ apart))
        spreads = spreads / max(spreads.mean(), 1e-12)
        self.axes = axes / np.sqrt(spreads.clip(0) + _SHRINKAGE)
        turned = examples.features @ self.axes
        self.constant = _CONSTANT * float(np.linalg.norm(turned, axis=1).mean()) * several
        self.design = unit(np.pad(turned, ((0, 0), (0, 1)), constant_values=self.constant))
        centres = unit(examples.label_means(self.design))
        self.prior = np.ascontiguousarray(centres.T) * (0 if several else _CENTRE_LENGTH)

    def linear(self, unknowns: Array) -> Linear:
        return Linear(self.axes @ unknowns[:-1], self.constant * unknowns[-1])


class NearBasis(Basis):
    """Stays close to a model that exists, and on its scale."""

    margin, usual_fit, iterations = 1.0, 20.0, 30

    def __init__(self, examples: Examples, earlier: Linear) -> None:
        self.length = float(np.linalg.norm(examples.features, axis=1).mean())
        self.design = np.pad(examples.features / self.length, ((0, 0), (0, 1)), constant_values=1)
        self.prior = np.vstack([earlier.weight * self.length, earlier.bias])

    def linear(self, unknowns: Array) -> Linear:
        return Linear(unknowns[:-1] / self.length, unknowns[-1])


class WordBasis(Basis):
    """Rare words count for more, and words share what is learnt about their pieces."""

    margin, usual_fit, iterations = 4.0, 2.5, 25

    def __init__(self, examples: Examples, pieces: sparse.csr_array | None) -> None:
        shares, labels = examples.features, examples.targets.shape[1]
        rows = np.bincount(shares.indices, minlength=shares.shape[1])
        rows[0] = 0  # the unknown word stays silent
        # A fold must not know the words that its own rows would not have put in the vocabulary.
        common = np.argsort(-rows, kind="stable")[: min(np.sum(rows > 1), MOST_UNKNOWNS // labels)]
        self.used, self.size = np.sort(common), shares.shape[1]
        self.rarity = (1 + np.log(len(examples) / rows[self.used], dtype="f")) ** 0.85
        weighted = shares[:, self.used] * self.rarity
        both = sparse.hstack([weighted, np.full((len(examples), 1), _CONSTANT, "f")], "csr")
        self.design = (both / np.sqrt(both.power(2).sum(1))[:, None]).tocsr()
        self.words, self.pieces, count = len(self.used) + 1, None, 0
        if pieces is not None and 0 < pieces.shape[1] <= MOST_UNKNOWNS // labels - self.words:
            self.pieces = Fixed(pieces[np.append(self.used, 0)] * _PIECE_WEIGHT)
            count = pieces.shape[1]
        self.prior = np.zeros((self.words + count, labels), "f")

    def expand(self, unknowns: Tensor) -> Tensor:
        if self.pieces is None:
            return unknowns
        return self.pieces.times(unknowns[self.words :]).add_(unknowns[: self.words])

    def contract(self, gradient: Tensor) -> Tensor:
        if self.pieces is None:
            return gradient
        return torch.cat([gradient, self.pieces.times(gradient, transposed=True)])

    def linear(self, unknowns: Array) -> Linear:
        found = self.expand(torch.from_numpy(unknowns)).numpy()
        weight = np.zeros((self.size, found.shape[1]), "f")
        weight[self.used] = found[:-1] * self.rarity[:, None]
        return Linear(weight, _CONSTANT * found[-1])


def word_pieces(vocabulary: Sequence[str]) -> sparse.csr_array:
    """[ids, pieces]: the runs of three to five letters that each word shares with another."""
    numbers: dict[str, int] = defaultdict(count().__next__)
    marked = [f" {word} " if len(word) <= _LONGEST_WORD else "" for word in ("", *vocabulary)]
    found = Ragged.of(
        [[numbers[w[i : i + n]] for n in (3, 4, 5) for i in range(len(w) - n + 1)] for w in marked]
    )
    pieces = sparse_rows(found, np.ones(len(found.values)), len(numbers))
    pieces = (pieces / np.sqrt(found.lengths.clip(1), dtype="f")[:, None]).tocsr()
    return pieces[:, np.flatnonzero(np.bincount(pieces.indices, minlength=len(numbers)) > 1)]
