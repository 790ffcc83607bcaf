"""sentence-transformers' CrossEncoder trainer on ranking records, and perhaps its accuracy."""

from typing import Any

import numpy as np
from datasets import Dataset
from sentence_transformers.cross_encoder import (
    CrossEncoder,
    CrossEncoderTrainer,
    CrossEncoderTrainingArguments,
)
from sentence_transformers.cross_encoder.losses import BinaryCrossEntropyLoss, ListNetLoss
from stopwatch import read_rows, read_spec, report
from trainer_clock import Clock, training_arguments
from transformers import set_seed


def read(path: str) -> list[dict[str, Any]]:
    return [
        {
            "query": record["question"],
            "texts": [hypothesis["text"] for hypothesis in record["hypotheses"]],
            # ListNet takes the softmax of these, which then is the record's own target.
            "labels": [20.0 * (share > 0) for share in record["target"]],
        }
        for record in read_rows(path)
    ]


def pairs_of(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [
        {"query": row["query"], "text": text, "label": float(label > 0)}
        for row in rows
        for text, label in zip(row["texts"], row["labels"], strict=True)
    ]


def quality(rows: list[dict[str, Any]]) -> dict[str, float]:
    pairs = [(pair["query"], pair["text"]) for pair in pairs_of(rows)]
    scores = model.predict(pairs, batch_size=128, activation_fn=lambda logits: logits)
    if not np.isfinite(scores).all():
        raise SystemExit("the CrossEncoder diverged")
    right = np.array([row["labels"] for row in rows]) > 0
    ranked = np.take_along_axis(right, np.argsort(-scores.reshape(right.shape)), 1)
    all_on_top = [row[: row.sum()].all() for row in ranked]
    return {"accuracy": float(ranked[:, 0].mean()), "all_on_top": float(np.mean(all_on_top))}


spec = read_spec()
set_seed(spec["seed"])
model = CrossEncoder(spec["foundation"], device=spec["device"], max_length=spec["max_tokens"])
model.float()  # a foundation stored in float16 would be trained in it, which is unstable
rows, settings = read(spec["records"]), training_arguments(spec) | {"seed": spec["seed"]}
if spec["loss"] == "listwise":
    loss: Any = ListNetLoss(model, mini_batch_size=-1)
else:
    settings["per_device_train_batch_size"] *= len(rows[0]["texts"])
    rows, loss = pairs_of(rows), BinaryCrossEntropyLoss(model)
clock, arguments = Clock(spec), CrossEncoderTrainingArguments(**settings)
CrossEncoderTrainer(model, arguments, Dataset.from_list(rows), loss=loss, callbacks=[clock]).train()
model.save("trained")
report(rate=clock.rate, **{split: quality(read(path)) for split, path in spec["judge"].items()})
