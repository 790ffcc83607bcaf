"""transformers' Seq2SeqTrainer on a session's prompts, tokenised before and batched by length."""

from datasets import Dataset
from stopwatch import read_rows, read_spec, report
from trainer_clock import Clock, training_arguments
from transformers import (
    AutoModelForSeq2SeqLM,
    AutoTokenizer,
    DataCollatorForSeq2Seq,
    Seq2SeqTrainer,
    Seq2SeqTrainingArguments,
)

spec = read_spec()
tokenizer = AutoTokenizer.from_pretrained(spec["foundation"])
model = AutoModelForSeq2SeqLM.from_pretrained(spec["foundation"], dtype="float32")
rows = read_rows(spec["pairs"])
prompts, targets = [f"user: {row['input']}" for row in rows], [row["target"] for row in rows]
tokens = tokenizer(prompts, text_target=targets, truncation=True, max_length=512)
clock = Clock(spec)
trainer = Seq2SeqTrainer(
    model,
    Seq2SeqTrainingArguments(**training_arguments(spec), train_sampling_strategy="group_by_length"),
    DataCollatorForSeq2Seq(tokenizer, model, pad_to_multiple_of=8),
    Dataset.from_dict(dict(tokens)),
    callbacks=[clock],
)
trainer.train()
trainer.save_model("trained")
report(rate=clock.rate)
