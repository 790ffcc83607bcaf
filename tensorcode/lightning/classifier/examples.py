"""Labelled rows as matrices, and the linear model that is fitted to them."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from tensorcode.networks.batches import Array, Ragged

#: One row an example: an array of encodings, or a sparse matrix of each word's share of the text.
Features = Any


class Linear(NamedTuple):
    weight: Array  # [features, labels]
    bias: Array

    def scores(self, features: Features) -> Array:
        return np.asarray(features @ self.weight + self.bias, np.float32)


@dataclass(frozen=True)
class Examples:
    features: Features
    targets: sparse.csr_array  # [rows, labels]
    weights: Array

    @classmethod
    def of_labels(cls, features: Features) -> Self:
        """One row for each label, in order."""
        count = features.shape[0]
        return cls(features, sparse.eye_array(count, dtype="f", format="csr"), np.ones(count, "f"))

    def __len__(self) -> int:
        return len(self.weights)

    def take(self, rows: Array | slice) -> "Examples":
        return Examples(self.features[rows], self.targets[rows], self.weights[rows])

    def __add__(self, other: "Examples") -> "Examples":
        parts = self.features, other.features
        return Examples(
            sparse.vstack(parts, "csr") if sparse.issparse(parts[0]) else np.concatenate(parts),
            sparse.vstack([self.targets, other.targets], "csr"),
            np.concatenate([self.weights, other.weights]),
        )

    def rows_by_label(self) -> list[Array]:
        columns = self.targets.tocsc()
        return np.split(columns.indices, columns.indptr[1:-1])

    def label_weights(self) -> Array:
        return np.asarray(self.targets.T @ self.weights)

    def label_means(self, vectors: Array) -> Array:
        """[labels, d], from one vector a row. A label without rows gets zeros."""
        sums = self.targets.T @ (vectors * self.weights[:, None])
        return np.asarray(sums / self.label_weights().clip(1e-30)[:, None], np.float32)


def sparse_rows(columns: Ragged, values: Array, width: int) -> sparse.csr_array:
    """Repeated columns of a row add up."""
    parts = np.array(values, np.float32), np.array(columns.values), np.array(columns.offsets)
    matrix = sparse.csr_array(parts, shape=(len(columns), width))
    matrix.sum_duplicates()
    return matrix


def word_shares(texts: Ragged, width: int) -> sparse.csr_array:
    """What a ranker's mean over each text's tokens weighs them by."""
    return sparse_rows(texts, np.repeat(1 / texts.lengths.clip(1), texts.lengths), width)


def unit(vectors: Array) -> Array:
    lengths = np.sqrt(np.einsum("...d,...d->...", vectors, vectors))
    return np.asarray(vectors / lengths.clip(1e-12)[..., None])


def doubts(scores: Array, targets: sparse.csr_array, several: bool) -> Array:
    """Above 0 where the scores contradict the row's labels, and higher the more they do."""
    wanted = targets.toarray() > 0
    if several:
        return np.asarray(np.where(wanted, -scores, scores).max(1))
    own, others = (np.where(mask, scores, -np.inf).max(1) for mask in (wanted, ~wanted))
    return np.asarray(np.where(wanted.any(1), others - own, 0))
