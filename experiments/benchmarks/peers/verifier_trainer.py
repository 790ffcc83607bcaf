"""transformers' Trainer on NLI pairs, tokenised beforehand and batched by length."""

from datasets import Dataset
from stopwatch import read_rows, read_spec, report
from trainer_clock import Clock, training_arguments
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    Trainer,
    TrainingArguments,
)

spec = read_spec()
tokenizer = AutoTokenizer.from_pretrained(spec["foundation"])
model = AutoModelForSequenceClassification.from_pretrained(spec["foundation"], dtype="float32")
rows = read_rows(spec["pairs"])
tokens = tokenizer([row["premise"] for row in rows], [row["hypothesis"] for row in rows])
labels = [("contradiction", "support", "unknown").index(row["target"]) for row in rows]
clock = Clock(spec)
trainer = Trainer(
    model,
    TrainingArguments(**training_arguments(spec), train_sampling_strategy="group_by_length"),
    train_dataset=Dataset.from_dict({**tokens, "labels": labels}),
    processing_class=tokenizer,
    callbacks=[clock],
)
trainer.train()
trainer.save_model("trained")
report(rate=clock.rate)
