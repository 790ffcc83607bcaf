"""Trains an Investigator's retrieval encoder, and judges it by search over a whole corpus."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.lightning.contract import LISTED_MISTAKES, Details, Example, Rows, Start
from tensorcode.lightning.fitting.optimization import Optimization
from tensorcode.lightning.investigator_part import PartModule
from tensorcode.lightning.metrics import Metrics, mean, proportion, within
from tensorcode.lightning.retrieval.bm25 import Bm25
from tensorcode.lightning.retrieval.gradient_cache import GradientCacheEngine
from tensorcode.lightning.strategies.engine import StepEngine
from tensorcode.lightning.strategies.fused import ShardedStrategy
from tensorcode.networks.batches import Array, Batch, LossTerms, to_device
from tensorcode.networks.layers import evaluating
from tensorcode.networks.losses import weighted
from tensorcode.networks.retrieval import contrastive, search
from tensorcode.networks.weight_changes import weights_stamp
from tensorcode.tools.investigator import Investigator
from tensorcode.tools.part_config import owned
from tensorcode.tools.retrieval_encoder import RetrievalEncoder


class RetrievalModule(PartModule):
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
        self.triplet_margin = checks.number(triplet_margin, "loss.triplet_margin", 0, 2)
        self.mine = checks.integer(mine, "mining.count", 0, 1_000)
        self.mining_margin = mining_margin and checks.number(mining_margin, "mining.margin")
        self.sentence_transformer = checks.boolean(sentence_transformer, "sentence_transformer")
        self._stamp: object = None
        self._vectors: dict[object, Tensor] = {}  # by corpus, for the weights of `_stamp`
        self._bm25: dict[object, Bm25] = {}

    @property
    def encoder(self) -> RetrievalEncoder:
        return owned(self.tool.episodic_encoder, "retrieval encoder")

    @property
    def model(self) -> Any:
        return self.encoder.encode.module.model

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

    def setup(self, stage: str) -> None:
        if isinstance(self.trainer.strategy, ShardedStrategy):
            raise InputError(
                "tool=retrieval cannot shard its encoder. Use trainer.strategy=ddp, and a small "
                "micro_batch_size if memory is short."
            )
        super().setup(stage)

    def on_fit_start(self) -> None:
        super().on_fit_start()
        # Rounding can differ between devices, and all ranks must draw the same negatives.
        self.data.mined = self.trainer.strategy.broadcast(self.data.mined)

    def make_engine(self) -> StepEngine:
        def embed(pack: Batch) -> Tensor:
            with self.mixed_precision():
                return self.embed(pack)

        return GradientCacheEngine(
            self.backward_batch,
            self.trainer.optimizers[0],
            embed=embed,
            loss=self.loss_of_vectors,
            table_shape=(self.data.plan_epoch(0)[0].size + 1, self.encoder.encode.module.width),
            clip=self.optimization.clip,
            cuda_graphs=self.cuda_graphs and self.capturable,
            ranks=self.trainer.world_size,
        )

    def loss_terms(self, batch: Batch) -> LossTerms:
        vectors = self.embed(batch)
        table = vectors.new_zeros(sum(batch["positive"].shape) + 1, vectors.shape[1])
        return self.loss_of_vectors(table.index_put((batch["slots"],), vectors), batch)

    def embed(self, pack: Batch) -> Tensor:
        with self.with_used_rows():
            return contrastive.unit_vectors(self.encoder.encode.module, pack)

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
        stamp = weights_stamp(self.model), torch.is_autocast_enabled(self.tool.device.type)
        if stamp != self._stamp:
            self._stamp, self._vectors = stamp, {}
        if corpus not in self._vectors:
            self._vectors[corpus] = self.encoder.vectors(corpus.tokens)
        return self._vectors[corpus]

    def _search(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """The queries' vectors, and the scores of their right and their other documents."""
        queries = contrastive.unit_vectors(self.encoder.encode.module, batch)
        scores = contrastive.similarities(queries, self._corpus_vectors(batch["split"]))
        return queries, *search.split_scores(scores, batch["relevant"], batch["own"])

    def score_batch(self, batch: Batch, ablation: str | None) -> dict[str, Tensor]:
        vectors, right, others = self._search(batch)
        losses = search.corpus_losses(right, others, self.temperature)
        results = search.search_results(right, others, batch["gains"])
        return results | {"loss": losses, "embedding": vectors}

    def measure(self, rows: Rows, split: str) -> Metrics:
        once = self.data.judgements[split].distinct_rows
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
        return {"bm25": self._evaluation(parts, split, shared=False).metrics}

    def details(self, rows: Rows, split: str) -> Details:
        judged = self.data.judgements[split]
        wrong = judged.distinct_rows[~rows["accuracy"][judged.distinct_rows]]
        worst = wrong[np.argsort(rows["mrr"][wrong], kind="stable")][:LISTED_MISTAKES]
        mistakes = [
            {
                "query": record.inputs["query"],
                "expected": record.target["positives"][0],
                "its rank": f"{1 / rows['mrr'][row]:,.0f}",
                "retrieved": judged.corpus.text(rows["nearest_wrong"][row]),
            }
            for row, record in zip(worst, self.data.records(split, worst), strict=True)
        ]
        return Details(mistakes)

    def facts(self) -> Json:
        if "train" not in self.data.splits:
            return {}
        return {
            "loss": self.loss,
            "negatives_per_query": round(self.data.negatives_per_query(), 2),
            "mined_negatives": self.mine and int((self.data.mined >= 0).sum()),
        }

    # The exported tool.

    def after_export(self, folder: Path) -> None:
        if self.sentence_transformer:
            self.encoder.save_sentence_transformer(folder.with_name("sentence_transformer"))

    @classmethod
    def predict_records(cls, tool: Investigator, records: Sequence[Example]) -> list[Json]:
        encoder = owned(tool.episodic_encoder, "retrieval encoder")
        rows = [[record.inputs["query"], *record.inputs.get("documents", ())] for record in records]
        numbers = {text: i for i, text in enumerate(dict.fromkeys(t for row in rows for t in row))}
        receipt = encoder.receipt(list(numbers))
        vectors, predictions = np.array(receipt["embeddings"]), []
        for row in rows:
            query, *documents = found = [numbers[text] for text in row]
            scores = vectors[documents] @ vectors[query]
            ranking = [
                {"index": i, "score": scores[i].item()} for i in np.argsort(-scores).tolist()
            ]
            predictions.append(
                ({"ranking": ranking} if ranking else {})
                | {
                    "embedding": receipt["embeddings"][query],
                    "input_truncated": any(receipt["input_truncated"][i] for i in found),
                }
            )
        return predictions

    def reproduces(self, prediction: Json, row: Mapping[str, Any]) -> bool:
        return bool(np.allclose(prediction["embedding"], row["embedding"], atol=1e-3))

    @classmethod
    def example(cls, tool: Investigator) -> Json:
        return {"query": "Why did it fail?", "documents": ["The disk is full.", "It is sunny."]}

    def usage(self) -> str:
        return (
            'texts = ["Why did it fail?", "The disk is full.", "It is sunny."]\n'
            'query, *documents = tool.episodic_encoder.receipt(texts)["embeddings"]\n'
            "print([sum(q * d for q, d in zip(query, document)) for document in documents])"
        )
