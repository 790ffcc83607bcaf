"""Trains a Chatbot by teacher forcing, and measures it by what it writes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from torch import Tensor

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.lightning.base import Scored, ToolModule
from tensorcode.lightning.chatbot.start import starting_bot
from tensorcode.lightning.contract import Details, Example, Rows, Start
from tensorcode.lightning.evaluation.generated_text import text_metrics, text_scores, worst_texts
from tensorcode.lightning.fitting.adapters import Lora, checkpoint_gradients
from tensorcode.lightning.fitting.optimization import Optimization
from tensorcode.lightning.metrics import Metrics, mean, within
from tensorcode.networks.backbones import t5
from tensorcode.networks.batches import Array, Batch, LossTerms, Ragged
from tensorcode.text.prompts import transcript
from tensorcode.text.tokenizer import Tokens
from tensorcode.tools.chatbot import Chatbot

DEFAULT_FOUNDATION = "google/flan-t5-small"
_UNTOUCHED = "untouched_foundation"


def prompt_tokens(bot: Chatbot, records: Sequence[Example]) -> list[Tokens]:
    """What the model reads for each record: a session's prompt, unless the record has its own."""
    if "prompt" in records[0].inputs:
        texts = [record.inputs["prompt"] for record in records]
        return bot.tokenizer.encode(texts, bot.limit("max_input_tokens"))
    return [prompt.tokens for prompt in bot.chat_prompts([_asked(r) for r in records])]


def _asked(record: Example) -> list[Json]:
    messages: list[Json] = record.inputs["messages"]
    return messages[:-1] if messages[-1]["role"] == "assistant" else messages


def _refuse_cognition(bot: Chatbot) -> None:
    if bot.investigator:
        raise InputError("this Chatbot screens its replies by evidence: use tool=cognition")


class ChatbotModule(ToolModule[Any]):
    tool_class = Chatbot
    monitor = "f1"
    export_check_rows = 16

    def __init__(
        self,
        tool: Any,
        *,
        lora: Mapping[str, Any] | None = None,
        gradient_checkpointing: bool = False,
        freeze_foundation: bool | None = None,
        **options: Any,
    ) -> None:
        super().__init__(tool, **options)
        _refuse_cognition(self.bot)
        foundation = self.bot.foundation
        self._untouched = bool(tool.extras.pop(_UNTOUCHED, False))
        self.frozen = checks.boolean(freeze_foundation or False, "freeze_foundation")
        self._freeze_the_rest()
        self.lora = Lora(foundation, lora)
        if checks.boolean(gradient_checkpointing, "gradient_checkpointing"):
            checkpoint_gradients(foundation)
        # Checkpointing saves the random state, which is a read on the host.
        self.capturable = t5.supports(foundation) and not gradient_checkpointing
        self._latest: tuple[Batch, Tensor] | None = None

    @property
    def bot(self) -> Chatbot:
        bot: Chatbot = self.tool
        return bot

    def _freeze_the_rest(self) -> None:
        bot = self.bot
        parts = [bot.workspace, bot.memory_projection, *([] if self.frozen else [bot.foundation])]
        trained = {bot.memory_gate, *(p for part in parts for p in part.parameters())}
        for parameter in set(self.tool.parameters()) - trained:
            parameter.requires_grad_(False)

    @classmethod
    def completed(cls, start: Start) -> Start:
        is_default = start.foundation == DEFAULT_FOUNDATION
        return replace(start, foundation=None) if start.init_from and is_default else start

    @classmethod
    def build_tool(cls, start: Start, data: Any) -> Any:
        bot = starting_bot(start, data)
        bot.extras[_UNTOUCHED] = bool(start.foundation)
        return bot

    def default_optimization(self) -> Optimization:
        if "foundation" not in self.bot.config:
            return Optimization(lr=1e-3)
        # T5's weights are far larger than BART's, and so take larger steps.
        is_t5 = "t5" in self.bot.foundation.config.model_type
        full, adapters = (3e-4, 5e-4) if is_t5 else (5e-5, 2e-4)
        return Optimization(lr=3e-4, foundation_lr=adapters if self.lora.settings else full)

    def default_epochs(self, steps_per_epoch: int) -> int:
        pretrained = "foundation" in self.bot.config
        steps, most = (300, 20) if pretrained else (3000, 100)
        return int(np.clip(round(steps / steps_per_epoch), 2, most))

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.frozen and not self.lora.settings:
            self.bot.foundation.eval()
        return self

    def backward_batch(self, batch: Batch) -> LossTerms:
        # A dense gradient of the whole table, made twice a step, costs a CPU a tenth of its time.
        model = self.bot.foundation
        tables = [
            half.get_input_embeddings() for half in (model.get_encoder(), model.get_decoder())
        ]
        for table in tables:
            table.sparse = table.weight.is_cpu and table.weight.grad is not None
        terms = super().backward_batch(batch)
        for table in tables:
            table.sparse = False
        return terms

    def loss_terms(self, batch: Batch) -> LossTerms:
        totals, counts = self.bot.target_losses(batch, self.workspace_ablation)
        return LossTerms((totals * batch["weight"]).sum(), (counts * batch["weight"]).sum())

    def score_batch(self, batch: Batch, ablation: str | None) -> Scored:
        if self._latest is None or self._latest[0] is not batch:
            self._latest = batch, self.bot.encode(batch)
        read = self.bot.read(self._latest[1], batch["mask"], ablation)
        totals, counts = self.bot.losses_given(read, batch)
        return {"loss": totals, "tokens": counts, "text": self.bot.texts_given(read)}

    def _scores(self, rows: Rows, split: str) -> Array:
        records = self.data.records(split, rows["row"])
        return text_scores(rows["text"], (record.target for record in records))

    def measure(self, rows: Rows, split: str) -> Metrics:
        loss = within(mean(rows["loss"], rows["tokens"]))
        return text_metrics(self._scores(rows, split)) | {"loss": loss}

    def row_scores(self, rows: Rows, split: str) -> Array:
        return self._scores(rows, split)[:, 1]

    def untrained_metrics(self, split: str) -> Metrics:
        return self.evaluate(split, ["bypass" if self._untouched else None], shared=True)[0].metrics

    def finish(self) -> None:
        self.lora.merge()

    @classmethod
    def predict_records(cls, tool: Any, records: Sequence[Example]) -> list[Json]:
        _refuse_cognition(tool)
        prompts = prompt_tokens(tool, records)
        found = tool.generate_ids(Ragged.of_ids(prompts))
        return [
            {"text": text, "input_truncated": tokens.cut}
            for (text,), tokens in zip(found, prompts, strict=True)
        ]

    def reproduces(self, prediction: Json, row: Mapping[str, Any]) -> bool:
        # In another batch, rounding can tip a near tie, and a long reply has many chances of one.
        return bool(prediction["text"].split()[:2] == row["text"].split()[:2])

    @classmethod
    def example(cls, tool: Any) -> Json:
        return {"messages": [{"role": "user", "text": "Why did the backup fail?"}]}

    def usage(self) -> str:
        return 'print(tool("Why did the backup fail?"))'

    def details(self, rows: Rows, split: str) -> Details:
        scores = self._scores(rows, split)
        worst = worst_texts(scores)
        records = self.data.records(split, rows["row"][worst])
        mistakes = [
            {
                "prompt": record.inputs.get("prompt") or transcript(_asked(record)),
                "expected": record.target[0],
                "written": rows["text"][row],
                "f1": f"{scores[row, 1]:.2f}",
            }
            for row, record in zip(worst, records, strict=True)
        ]
        return Details(mistakes)

    def facts(self) -> Json:
        return {"lora": self.lora.settings} if self.lora.settings else {}

    def notes(self) -> list[str]:
        notes = [
            "Replies are generated and unverified. F1 and exact match count words shared with the "
            "given reply, so they say little about open-ended chat."
        ]
        if self._untouched:
            notes.append("The `untrained` baseline is the untouched foundation, on equal prompts.")
        if "foundation" not in self.bot.config:
            notes.append("The tokenizer holds words and word pieces from the training data.")
        if self.lora.settings:
            notes.append(f"Tuned with LoRA of rank {self.lora.settings['rank']}, since merged.")
        return notes
