"""BM25, the word-matching baseline that a retrieval encoder has to beat."""

import os
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor


class Bm25:
    """The defaults of bm25s: Lucene's formula, English stop words, no stemming."""

    def __init__(self, documents: Iterable[str]) -> None:
        # Importing bm25s starts JAX if it is installed, which by default takes 75% of a GPU.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        import bm25s

        self.tokenize = bm25s.tokenize
        words = self.tokenize(documents, show_progress=False)
        self.size = len(words.ids)
        self.index = bm25s.BM25() if any(words.vocab) else None
        if self.index:
            self.index.index(words, show_progress=False)

    def scores(self, queries: list[str]) -> Tensor:
        """[queries, documents]"""
        scores = np.zeros((len(queries), self.size), np.float32)
        for row, words in enumerate(self.tokenize(queries, return_ids=False, show_progress=False)):
            if self.index and any(words):
                scores[row] = self.index.get_scores(words)
        return torch.from_numpy(scores)
