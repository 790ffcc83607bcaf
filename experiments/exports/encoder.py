"""The retrieval encoder as a sentence-transformers model."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tensorcode.checks import Json
from tensorcode.lightning.base import Scored
from tensorcode.lightning.contract import Evaluation, Example
from tensorcode.networks.batches import Batch

from .target import Runner, Target, in_batches, made_up_texts, replaced
from .tokenizer_files import words_of


class Encoder(Target):
    runner, title, needs = "sentence_encoder", "retrieval encoder", "sentence-transformers"

    def __init__(self, module: Any) -> None:
        super().__init__(module)
        self.encoder = module.encoder

    def write(self, folder: Path) -> None:
        self.encoder.save_sentence_transformer(folder)

    def item(self, record: Example) -> Json:
        role = "query" if "query" in record.inputs else "document"
        return {"role": role, "text": record.inputs[role]}

    def expected(self, records: Sequence[Example]) -> list[Json]:
        return [
            {"embedding": self.encoder.embed([one["text"]], one["role"])[0].numpy()}
            for one in map(self.item, records)
        ]

    def made_up(self) -> list[Json]:
        texts = made_up_texts(words_of(self.encoder.tokenizer), self.encoder.token_limit)
        return [{role: text} for text in texts for role in ("query", "document")]

    def _vectors(self, results: Iterable[Json]) -> Tensor:
        vectors = torch.from_numpy(np.stack([one["embedding"] for one in results]))
        return vectors if self.encoder.compares_by_dot else nn.functional.normalize(vectors)

    def evaluate(self, run: Runner, split: str) -> Evaluation:
        corpus = self.module.data.judgements[split].corpus
        texts = [{"role": "document", "text": corpus.text(row)} for row in range(len(corpus))]
        documents = self._vectors(in_batches(run, texts))
        with replaced(self.module, _corpus_vectors=lambda _: documents):
            return super().evaluate(run, split)

    def scored(self, results: list[Json], batch: Batch) -> Scored:
        with replaced(self.encoder, vectors_of_pack=lambda _: self._vectors(results)):
            scored: Scored = self.module.score_batch(batch, None)
        return scored

    def notes(self) -> list[str]:
        measure = "dot products" if self.encoder.compares_by_dot else "cosines"
        return [
            f"Compare the embeddings by {measure}.",
            f"Only {self.encoder.token_limit} tokens of each text are read.",
        ]


def target(module: Any, settings: object) -> Target:
    return Encoder(module)
