"""A fixed matrix, dense or sparse, that is multiplied many times from both sides."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from tensorcode.lightning.classifier.examples import Features
from tensorcode.networks.speedups.linear import quick_linear


class Fixed:
    def __init__(self, matrix: Features) -> None:
        self._is_sparse = sparse.issparse(matrix)
        self._sides = [self._parts(matrix), self._parts(matrix.T)]

    def _parts(self, matrix: Features) -> list[Tensor]:
        if not self._is_sparse:
            return [torch.from_numpy(np.ascontiguousarray(matrix, "f"))]
        rows = matrix.tocsr()
        parts = rows.indices.astype(np.int64), rows.indptr[:-1].astype(np.int64), rows.data
        return [*map(torch.from_numpy, parts[:2]), torch.from_numpy(parts[2]).float()]

    def times(self, other: Tensor, *, transposed: bool = False) -> Tensor:
        if not self._is_sparse:
            return quick_linear(self._sides[transposed][0], other.T.contiguous())
        # PyTorch's bags are several times as fast as SciPy's sparse product, and use all cores.
        columns, starts, values = self._sides[transposed]
        return nn.functional.embedding_bag(
            columns, other, starts, mode="sum", per_sample_weights=values
        )
