"""Trains a Chatbot by teacher forcing, and measures it by what it writes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
from torch import Tensor

from tensorcode import checks
from tensorcode.errors import InputError
from tensorcode.lightning.adapted import AdaptedModule
from tensorcode.lightning.base import Scored
from tensorcode.lightning.chatbot.characters import GAINED
from tensorcode.lightning.chatbot.data import ChatData, reply_scores
from tensorcode.lightning.chatbot.prediction import ChatPredictor, refuse_cognition
from tensorcode.lightning.chatbot.report import ChatReporter
from tensorcode.lightning.chatbot.start import starting_bot
from tensorcode.lightning.contract import Rows, Start
from tensorcode.lightning.evaluation.generated_text import text_metrics
from tensorcode.lightning.fitting.optimization import Optimization
from tensorcode.lightning.metrics import Metrics, mean, within
from tensorcode.networks.backbones.registry import backbone_of
from tensorcode.networks.batches import Array, Batch, LossTerms, Ragged
from tensorcode.tools.chatbot import Chatbot

DEFAULT_FOUNDATION = "google/flan-t5-small"
_UNTOUCHED = "untouched_foundation"


class ChatbotModule(AdaptedModule[Any, ChatData]):
    predictor = ChatPredictor()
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
        refuse_cognition(self.bot)
        foundation = self.bot.foundation
        self._untouched = bool(tool.extras.pop(_UNTOUCHED, False))
        self.frozen = checks.boolean(freeze_foundation or False, "freeze_foundation")
        self._freeze_the_rest()
        self.capturable = backbone_of(foundation).runs_as_t5
        self.adapt(foundation, lora, gradient_checkpointing)
        if self.bot.is_decoder:
            if self.workspace_ablation or (self.frozen and not self.lora.settings):
                raise InputError("a decoder has no workspace to ablate or to train alone")
            # Words shared with one reply say little about chat, and writing it takes long.
            self.monitor, self.ablations = "loss", ()
        if self.bot.extras.get(GAINED) and not self.frozen:  # adapters cannot learn new tokens
            foundation.get_input_embeddings().requires_grad_()
            foundation.get_output_embeddings().requires_grad_()
        self._latest: tuple[Batch, Tensor] | None = None

    @property
    def bot(self) -> Chatbot:
        bot: Chatbot = self.tool
        return bot

    def _freeze_the_rest(self) -> None:
        bot = self.bot
        trained = set() if self.frozen else set(bot.foundation.parameters())
        if not bot.is_decoder:
            parts = (bot.workspace, bot.memory_projection)
            trained |= {bot.memory_gate, *(p for part in parts for p in part.parameters())}
        for parameter in set(self.tool.parameters()) - trained:
            parameter.requires_grad_(False)

    @classmethod
    def completed(cls, start: Start) -> Start:
        is_default = start.foundation == DEFAULT_FOUNDATION
        return replace(start, foundation=None) if start.init_from and is_default else start

    @classmethod
    def build_tool(cls, start: Start, data: ChatData) -> Any:
        bot = starting_bot(start, data)
        bot.extras[_UNTOUCHED] = bool(start.foundation)
        return bot

    def default_optimization(self) -> Optimization:
        if "foundation" not in self.bot.config:
            return Optimization(lr=1e-3)
        # T5's weights are far larger than BART's, and so take larger steps.
        is_t5 = "t5" in self.bot.foundation.config.model_type
        full, adapters = (3e-4, 5e-4) if is_t5 else (5e-5, 2e-4)
        rate = adapters if self.lora.settings else full
        return Optimization(rate) if self.bot.is_decoder else Optimization(3e-4, rate)

    def default_epochs(self, steps_per_epoch: int) -> int:
        if self.bot.is_decoder:
            return int(np.clip(round(200 / steps_per_epoch), 1, 10))
        pretrained = "foundation" in self.bot.config
        steps, most = (300, 20) if pretrained else (3000, 100)
        return int(np.clip(round(steps / steps_per_epoch), 2, most))

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.frozen and not self.lora.settings:
            self.bot.foundation.eval()
        return self

    def loss_terms(self, batch: Batch) -> LossTerms:
        totals, counts = self.bot.target_losses(batch, self.workspace_ablation)
        return LossTerms((totals * batch["weight"]).sum(), (counts * batch["weight"]).sum())

    def score_batch(self, batch: Batch, ablation: str | None) -> Scored:
        if self.bot.is_decoder:
            return self._decoder_scores(batch)
        if self._latest is None or self._latest[0] is not batch:
            self._latest = batch, self.bot.encode(batch)
        read = self.bot.read(self._latest[1], batch["mask"], ablation)
        totals, counts = self.bot.losses_given(read, batch)
        return {"loss": totals, "tokens": counts, "text": self.bot.texts_given(read)}

    def _decoder_scores(self, batch: Batch) -> Scored:
        totals, counts = self.bot.target_losses(batch)
        if self.is_fitting:
            return {"loss": totals, "tokens": counts}
        rows = zip(batch["ids"].tolist(), batch["starts"].tolist(), strict=True)
        texts = self.bot.generate_ids(Ragged.of([ids[:start] for ids, start in rows]))
        return {"loss": totals, "tokens": counts, "text": [text for (text,) in texts]}

    def measure(self, rows: Rows, split: str) -> Metrics:
        written = text_metrics(reply_scores(self.data, rows, split)) if "text" in rows else {}
        return written | {"loss": within(mean(rows["loss"], rows["tokens"]))}

    def row_scores(self, rows: Rows, split: str) -> Array:
        if self.monitor == "loss":
            return np.asarray(rows["loss"] / rows["tokens"].mean())
        return reply_scores(self.data, rows, split)[:, 1]

    def untrained_metrics(self, split: str) -> Metrics:
        ablation = "bypass" if self._untouched and not self.bot.is_decoder else None
        return self.evaluate(split, [ablation], shared=True)[0].metrics

    def reporter(self) -> ChatReporter:
        return ChatReporter(self.bot, self.data, self.lora.settings, self._untouched)
