"""Trains an Investigator's retrieval encoder, and judges it by search over a whole corpus."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tensorcode import checks
from tensorcode.errors import InputError
from tensorcode.lightning.contract import Rows, Start, Step
from tensorcode.lightning.fitting.module import Run
from tensorcode.lightning.fitting.optimization import Optimization
from tensorcode.lightning.metrics import Metrics, mean, proportion, within
from tensorcode.lightning.part import PartModule
from tensorcode.lightning.retrieval.bm25 import Bm25
from tensorcode.lightning.retrieval.data import RetrievalData
from tensorcode.lightning.retrieval.gradient_cache import GradientCache
from tensorcode.lightning.retrieval.prediction import RetrievalPredictor
from tensorcode.lightning.retrieval.report import RetrievalReporter
from tensorcode.networks.batches import Array, Batch, LossTerms, to_device
from tensorcode.networks.layers import evaluating
from tensorcode.networks.losses import weighted
from tensorcode.networks.retrieval import contrastive, search
from tensorcode.networks.weight_changes import weights_stamp
from tensorcode.tools.investigator import Investigator
from tensorcode.tools.part_config import owned, usual_token_limit
from tensorcode.tools.retrieval_encoder import PLAIN, RetrievalEncoder


class RetrievalModule(PartModule[RetrievalData]):
    predictor = RetrievalPredictor()
    part_name = "episodic_encoder"
    part_field = "retrieval_encoder"
    default_foundation = "sentence-transformers/all-MiniLM-L6-v2"
    monitor = "ndcg_at_10"

    def __init__(
        self,
        tool: Investigator,
        *,
        loss: str = "contrastive",
        temperature: float = contrastive.TEMPERATURE,
        triplet_margin: float = 0.25,
        mine: int = 0,
        mining_margin: float | None = 0.0,
        sentence_transformer: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(tool, **options)
        self.loss = checks.choice(loss, "loss.kind", ("contrastive", "triplet"))
        self.temperature = checks.number(temperature, "loss.temperature", 1e-4)
        self.temperature *= self.encoder.temperature / contrastive.TEMPERATURE
        self.triplet_margin = checks.number(triplet_margin, "loss.triplet_margin", 0, 2)
        self.mine = checks.integer(mine, "mining.count", 0, 1_000)
        self.mining_margin = mining_margin and checks.number(mining_margin, "mining.margin")
        self.sentence_transformer = checks.boolean(sentence_transformer, "sentence_transformer")
        self._stamp: object = None
        self._vectors: dict[object, Tensor] = {}  # by corpus, for the weights of `_stamp`
        self._cache: GradientCache | None = None
        self._bm25: dict[object, Bm25] = {}

    @property
    def encoder(self) -> RetrievalEncoder:
        return owned(self.tool.episodic_encoder, "retrieval encoder")

    @property
    def model(self) -> Any:
        return self.encoder.encode.module.model

    @classmethod
    def build_tool(cls, start: Start, data: RetrievalData) -> Investigator:
        if not (data.as_in_0_2 and cls.completed(start).foundation):
            return super().build_tool(start, data)
        tool = super().build_tool(replace(start, model=PLAIN | start.model), data)
        if "max_tokens" not in start.model:  # that release read none of the foundation's settings
            encoder = owned(tool.episodic_encoder, "retrieval encoder")
            encoder.token_limit = usual_token_limit(encoder.encode.module.model, 256)
            tool.config["retrieval_encoder"]["max_tokens"] = encoder.token_limit
        return tool

    @classmethod
    def add_part(cls, tool: Investigator, foundation: str, start: Start) -> None:
        tool.add_retrieval_encoder(foundation, revision=start.revision, **start.model)

    def default_optimization(self) -> Optimization:
        return Optimization(lr=5e-5)

    def default_epochs(self, steps_per_epoch: int) -> int:
        return int(np.clip(round(300 / steps_per_epoch), 1, 10))

    def training_tokens(self) -> Iterable[Array]:
        judged = self.data.judgements["train"]
        return judged.tokens.values, judged.corpus.tokens.values

    # Training.

    def begin(self) -> None:
        if "train" not in self.data.splits:
            return
        self.tool.config["retrieval_encoder"]["freeze_foundation"] = False
        self.encoder.encode.module.freeze(False)
        super().begin()
        self.encoder.pool.float().requires_grad_()
        if self.mine:
            self.data.mined = self._mined()
        if not self.data.negatives_per_query():
            raise InputError(
                "no training query has a document to be told apart from. Raise batch_size, or "
                "give negatives or more pairs with different documents."
            )

    def _mined(self) -> Array:
        """Each training row's nearest wrong documents under the starting weights."""
        rows, found = [], []
        with evaluating(self.tool):
            for step_rows, batch in self._query_batches("train"):
                _, right, others = self._search(to_device(batch, self.tool.device))
                found.append(search.hard_negatives(right, others, self.mine, self.mining_margin))
                rows.append(step_rows)
        mined: Array = torch.cat(found).cpu().numpy()[np.argsort(np.concatenate(rows))]
        return mined

    def on_fit_start(self) -> None:
        super().on_fit_start()
        # Rounding can differ between devices, and all ranks must draw the same negatives.
        self.data.mined = self.trainer.strategy.broadcast(self.data.mined)

    def shardable_models(self) -> list[nn.Module]:
        return []  # the ranks encode different numbers of pieces before they pool their vectors

    def pieces(self, step: Step, run: Run) -> list[Batch]:
        targets, *packs = step.batches
        if "slots" in targets:  # one batch, with its targets and all its texts
            return step.batches
        if self._cache is None or self._cache.vectors.device != self.device:
            shape = self.data.plan_epoch(0)[0].size + 1, self.encoder.dimensions
            self._cache = GradientCache(torch.zeros(shape, device=self.device))
        with self.mixed_precision():
            self._cache.fill(packs, partial(run, self._store), self.trainer.world_size)
        self._cache.differentiate(self.loss_of_vectors, to_device(targets, self.device))
        # Every rank has the whole loss, so one piece of one rank counts it.
        counts = (torch.tensor(float(n == self.global_rank == 0)) for n in range(len(packs)))
        return [pack | {"counts": count} for pack, count in zip(packs, counts, strict=True)]

    def _store(self, pack: Batch) -> None:
        assert self._cache is not None
        self._cache.vectors[pack["slots"]] = self.embed(pack)

    def loss_terms(self, batch: Batch) -> LossTerms:
        vectors = self.embed(batch)
        if self._cache and "counts" in batch:
            return self._cache.terms_of(vectors, batch)
        table = vectors.new_zeros(sum(batch["positive"].shape) + 1, vectors.shape[1])
        return self.loss_of_vectors(table.index_put((batch["slots"],), vectors), batch)

    def embed(self, pack: Batch) -> Tensor:
        with self.with_used_rows():
            return self.encoder.vectors_of_pack(pack)

    def loss_of_vectors(self, table: Tensor, targets: Batch) -> LossTerms:
        positive, negative, hard = targets["positive"], targets["negative"], targets["hard"]
        queries, documents = table[: sum(positive.shape)].split(list(positive.shape))
        if self.loss == "triplet":
            negative = torch.where(hard.any(1, keepdim=True), hard, negative)
            losses = contrastive.triplet_losses(
                queries, documents, positive, negative, self.triplet_margin
            )
        else:
            scores = contrastive.similarities(queries, documents)
            losses = contrastive.contrastive_losses(
                scores, positive, positive | negative, self.temperature
            )
        return weighted(losses, targets["weights"])

    # Evaluation.

    def _query_batches(self, split: str) -> Iterator[tuple[Array, Batch]]:
        return ((step.rows, step.batches[0]) for step in self.data.evaluation_steps(split))

    def _corpus_vectors(self, split: str) -> Tensor:
        corpus = self.data.judgements[split].corpus
        # Validation between epochs runs in the training precision, and the final one in float32.
        stamp = weights_stamp(self.encoder), torch.is_autocast_enabled(self.tool.device.type)
        if stamp != self._stamp:
            self._stamp, self._vectors = stamp, {}
        if corpus not in self._vectors:
            self._vectors[corpus] = self.encoder.vectors(corpus.tokens)
        return self._vectors[corpus]

    def _search(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """The queries' vectors, and the scores of their right and their other documents."""
        queries = self.encoder.vectors_of_pack(batch)
        scores = contrastive.similarities(queries, self._corpus_vectors(batch["split"]))
        return queries, *search.split_scores(scores, batch["relevant"], batch["own"])

    def score_batch(self, batch: Batch, ablation: str | None) -> dict[str, Tensor]:
        vectors, right, others = self._search(batch)
        losses = search.corpus_losses(right, others, self.temperature)
        results = search.search_results(right, others, batch["gains"])
        return results | {"loss": losses, "embedding": vectors}

    def measure(self, rows: Rows, split: str) -> Metrics:
        once = np.isin(rows["row"], self.data.judgements[split].distinct_rows)
        shares = ("ndcg_at_10", "recall_at_10", "mrr", "accuracy")
        metrics = {name: proportion(rows[name][once]) for name in shares}
        return metrics | ({"loss": within(mean(rows["loss"][once]))} if "loss" in rows else {})

    def row_scores(self, rows: Rows, split: str) -> Array:
        return np.asarray(rows[self.monitor][self.data.judgements[split].distinct_rows])

    def baselines(self, split: str, rows: Rows) -> dict[str, Metrics]:
        corpus, parts = self.data.judgements[split].corpus, []
        if corpus not in self._bm25:
            self._bm25[corpus] = Bm25(map(corpus.text, range(len(corpus))))
        for asked, batch in self._query_batches(split):
            queries = [record.inputs["query"] for record in self.data.records(split, asked)]
            scores = self._bm25[corpus].scores(queries)
            right, others = search.split_scores(scores, batch["relevant"], batch["own"])
            results = search.search_results(right, others, batch["gains"])
            parts.append(
                {name: column.numpy() for name, column in results.items()} | {"row": asked}
            )
        return {"bm25": self.gathered(parts, split, shared=False).metrics}

    # The exported tool.

    def after_export(self, folder: Path) -> None:
        if self.sentence_transformer:
            self.encoder.save_sentence_transformer(folder.with_name("sentence_transformer"))

    def reporter(self) -> RetrievalReporter:
        return RetrievalReporter(self.tool, self.data, self.loss)
