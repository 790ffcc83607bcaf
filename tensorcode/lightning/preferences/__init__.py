"""Tunes a Chatbot on judged replies: with DPO on pairs, and with KTO on thumbs."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, distributed, nn

from tensorcode import checks
from tensorcode.errors import InputError
from tensorcode.lightning.base import Scored
from tensorcode.lightning.chatbot import ChatbotModule
from tensorcode.lightning.chatbot.prediction import ChatPredictor
from tensorcode.lightning.contract import Rows, Start, Step
from tensorcode.lightning.fitting.module import Run
from tensorcode.lightning.fitting.optimization import Optimization
from tensorcode.lightning.metrics import Metrics, mean, proportion, within
from tensorcode.lightning.preferences.data import PreferenceData
from tensorcode.lightning.preferences.losses import dpo_losses, kto_losses
from tensorcode.lightning.preferences.report import PreferenceReporter
from tensorcode.networks.batches import Array, Batch, LossTerms, to_device
from tensorcode.networks.losses import weighted

DEFAULT_FOUNDATION = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Rewards this close are equal but for rounding.
_TIE = 1e-3


class PreferenceModule(ChatbotModule):
    predictor = ChatPredictor()
    data: PreferenceData

    def __init__(
        self, tool: Any, *, beta: float = 0.1, down_weight: float | None = None, **options: Any
    ) -> None:
        super().__init__(tool, **options)
        if self.workspace_ablation:
            raise InputError("preferences are learnt without ablations")
        self.beta = checks.number(beta, "loss.beta", 1e-6)
        self.down_weight = down_weight and checks.number(down_weight, "loss.down_weight", 1e-6)
        self.monitor, self.ablations, self.capturable = "loss", (), False

    @classmethod
    def completed(cls, start: Start) -> Start:
        if not (start.init_from or start.foundation):
            raise InputError(
                "preferences refine a model that can reply: set foundation or init_from"
            )
        is_default = start.foundation == DEFAULT_FOUNDATION
        return replace(start, foundation=None) if start.init_from and is_default else start

    def begin(self) -> None:
        share = self.data.share_approved()
        if self.down_weight is None:  # both kinds of thumb then weigh the same in all
            self.down_weight = share / (1 - share) if 0 < share < 1 else 1.0

    def default_optimization(self) -> Optimization:
        usual = super().default_optimization()
        rate = (usual.foundation_lr or usual.lr) / (4 if self.lora.settings else 10)
        return Optimization(lr=rate, weight_decay=0)

    def default_epochs(self, steps_per_epoch: int) -> int:
        return int(np.clip(round(100 / steps_per_epoch), 1, 5))

    def shardable_models(self) -> list[nn.Module]:
        return []  # a step calls the model several times, and the ranks not equally often

    def train(self, mode: bool = True) -> Self:
        """Without dropout, like the starting scores. Blocks are checkpointed only in training."""
        super().train(mode)
        for part in self.tool.modules():
            part.training = mode and getattr(part, "gradient_checkpointing", False)
        return self

    def _scores(self, batch: Batch, side: str = "") -> LossTerms:
        """The log-probability of each reply, or with "other_" of each other, and its length."""
        own = {name.removeprefix(side): batch[name] for name in batch if name.startswith(side)}
        totals, counts = self.bot.target_losses(own)
        return LossTerms(-totals, counts)

    def _rewards(self, batch: Batch, side: str = "") -> Tensor:
        rewards: Tensor = self._scores(batch, side).total - batch[f"{side}start"]
        return rewards

    def pieces(self, step: Step, run: Run) -> list[Batch]:
        """KTO's drift is that of the whole step, however that is divided."""
        if self.data.has_pairs:
            return step.batches
        sums = torch.zeros(2, device=self.device)
        with torch.no_grad(), self.mixed_precision():
            for batch in step.batches:
                rewards = self._rewards(to_device(batch, self.device), "other_")
                sums += torch.stack(weighted(rewards))
        if self._trainer and self.trainer.world_size > 1:
            distributed.all_reduce(sums)
        return [batch | {"drift": sums[0] / sums[1]} for batch in step.batches]

    def loss_terms(self, batch: Batch) -> LossTerms:
        rewards = self._rewards(batch)
        if self.data.has_pairs:
            losses = dpo_losses(rewards, self._rewards(batch, "other_"), self.beta)
        else:
            losses = self._thumb_losses(rewards, batch["approved"], batch["drift"])
        return weighted(losses, batch["weight"])

    def _thumb_losses(self, rewards: Tensor, approved: Tensor, drift: Tensor) -> Tensor:
        weights = torch.where(approved.bool(), 1.0, self.down_weight or 1.0)
        return kto_losses(rewards, approved, drift, self.beta) * weights

    def score_batch(self, batch: Batch, ablation: str | None) -> Scored:
        own, other = self._scores(batch), self._scores(batch, "other_")
        reward, other_reward = own.total - batch["start"], other.total - batch["other_start"]
        sign = batch["approved"].float() * 2 - 1
        return {
            "reward": reward,
            "other_reward": other_reward,
            "approved": batch["approved"],
            "margin": reward - other_reward if self.data.has_pairs else reward * sign,
            "is_likelier": own.mean() > other.mean(),
        }

    def row_scores(self, rows: Rows, split: str) -> Array:
        own, other = (torch.from_numpy(rows[name]) for name in ("reward", "other_reward"))
        if self.data.has_pairs:
            return dpo_losses(own, other, self.beta).numpy()
        return self._thumb_losses(own, torch.from_numpy(rows["approved"]), other.mean()).numpy()

    def measure(self, rows: Rows, split: str) -> Metrics:
        metrics = {"loss": within(mean(self.row_scores(rows, split)))}
        if self.data.has_pairs:
            metrics["preference_accuracy"] = proportion(rows["is_likelier"])
        if "train" in self.data.splits:  # otherwise the model is its own start
            moved = np.sign(rows["margin"]) * (abs(rows["margin"]) > _TIE)
            metrics["reward_accuracy"] = proportion((moved + 1) / 2)
        return metrics

    def untrained_metrics(self, split: str) -> Metrics:
        return self.evaluate(split, shared=True)[0].metrics

    def reporter(self) -> PreferenceReporter:
        thumbs = {"loss": "kto", "down_weight": self.down_weight}
        objective = ({"loss": "dpo"} if self.data.has_pairs else thumbs) | {"beta": self.beta}
        return PreferenceReporter(self.bot, self.data, self.lora.settings, False, objective)
