"""sentence-transformers' own training on pairs, and perhaps its own evaluation of the result."""

import json
from pathlib import Path

from datasets import Dataset
from sentence_transformers import (
    SentenceTransformer,
    SentenceTransformerTrainer,
    SentenceTransformerTrainingArguments,
)
from sentence_transformers.sentence_transformer.evaluation import InformationRetrievalEvaluator
from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss
from stopwatch import read_rows, read_spec, report
from trainer_clock import Clock, training_arguments

spec = read_spec()
# Weights that were stored in float16 load that way, and AdamW would turn them into NaN.
model = SentenceTransformer(spec["foundation"], device=spec["device"]).float()
model.max_seq_length = spec["max_tokens"]
pairs = Dataset.from_list(read_rows(spec["pairs"]))
# This sampler is its answer to a document that is a positive of two queries in a batch.
arguments = SentenceTransformerTrainingArguments(
    **training_arguments(spec), batch_sampler="no_duplicates"
)
clock, loss = Clock(spec), MultipleNegativesRankingLoss(model)
SentenceTransformerTrainer(model, arguments, pairs, loss=loss, callbacks=[clock]).train()
model.save("trained")
quality = {}
if "search" in spec:
    search = json.loads(Path(spec["search"]).read_text())
    relevant = {query: set(documents) for query, documents in search["relevant"].items()}
    evaluator = InformationRetrievalEvaluator(search["queries"], search["corpus"], relevant)
    quality["ndcg_at_10"] = evaluator(model)["cosine_ndcg@10"]
report(rate=clock.rate, **quality)
