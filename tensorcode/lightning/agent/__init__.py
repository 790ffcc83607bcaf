"""Trains an agent to predict plain text, or the assistant's turns of conversations."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from tensorcode.agent import Agent, GPTModel
from tensorcode.agent.foundation import FoundationModel
from tensorcode.agent.transcript import CALL, READ
from tensorcode.errors import InputError
from tensorcode.lightning.adapted import AdaptedModule
from tensorcode.lightning.agent.data import AgentData
from tensorcode.lightning.agent.prediction import AgentPredictor
from tensorcode.lightning.agent.report import AgentReporter
from tensorcode.lightning.agent.start import starting_agent
from tensorcode.lightning.agent.written_calls import call_metrics
from tensorcode.lightning.contract import Evaluation, Rows, Start
from tensorcode.lightning.fitting.optimization import Optimization
from tensorcode.lightning.metrics import Metrics, mean, proportion, within
from tensorcode.networks.backbones.token_loss import TOKENS_AT_ONCE
from tensorcode.networks.batches import Array, Batch, LossTerms
from tensorcode.training.muon import Muon

_COUNTS = ("loss", "tokens", "wrong", "call_tokens", "wrong_in_calls")


class AgentModule(AdaptedModule[Agent, AgentData]):
    predictor = AgentPredictor()
    tool_class = Agent
    ablations = ()
    export_check_rows = 4

    def __init__(
        self,
        tool: Agent,
        *,
        lora: Mapping[str, Any] | None = None,
        gradient_checkpointing: bool | None = None,
        **options: Any,
    ) -> None:
        super().__init__(tool, **options)
        if self.workspace_ablation:
            raise InputError("the agent has no workspace to ablate")
        self.from_scratch = not isinstance(tool.model, FoundationModel)
        if self.from_scratch and (gradient_checkpointing or any((lora or {}).values())):
            raise InputError("each of lora and gradient_checkpointing needs a foundation")
        self.adapt(getattr(tool.model, "network", None), lora, gradient_checkpointing)

    @classmethod
    def build_tool(cls, start: Start, data: AgentData) -> Agent:
        return starting_agent(start, data)

    def default_optimization(self) -> Optimization:
        if self.from_scratch:
            return Optimization(lr=0.01, weight_decay=0.1, beta2=0.99, warmup=0.03)
        return Optimization(lr=5e-4 if self.lora.settings else 1e-4)

    def default_epochs(self, steps_per_epoch: int) -> int:
        steps, most = (750, 40) if self.from_scratch else (300, 5)
        return int(np.clip(round(steps / steps_per_epoch), 1, most))

    def make_optimizer(self, groups: list[dict[str, Any]]) -> Optimizer:
        if not isinstance(self.tool.model, GPTModel):
            return super().make_optimizer(groups)
        return Muon(
            groups,
            [weight for weight in self.tool.model.blocks.parameters() if weight.ndim == 2],
            betas=(self.optimization.beta1, self.optimization.beta2),
            dtype=torch.bfloat16 if self.trainer.precision == "bf16-mixed" else torch.float32,
        )

    def loss_terms(self, batch: Batch) -> LossTerms:
        return self.tool.model.loss_terms(batch)

    def evaluate(
        self, split: str, ablations: Sequence[str | None] = (None,), *, shared: bool = False
    ) -> list[Evaluation]:
        found = super().evaluate(split, ablations, shared=shared)
        if self.data.task == "conversation" and not self.is_fitting:
            found[0].metrics |= call_metrics(self.tool, self.data.records(split))
        return found

    def score_batch(self, batch: Batch, ablation: str | None) -> dict[str, Tensor]:
        """Each record's sums over its learnt tokens, a few windows at a time."""
        model, owners = self.tool.model, batch["owners"]
        sums = torch.zeros(int(owners[-1]) + 1, len(_COUNTS), device=owners.device)
        size = max(TOKENS_AT_ONCE // batch["ids"].shape[1], 1)
        columns = (batch[name].split(size) for name in ("ids", "labels", "marks", "owners"))
        for ids, labels, marks, owner in zip(*columns, strict=True):
            learnt = marks != READ
            logits, labels = model.logits(model.states(ids)[learnt]).float(), labels[learnt]
            losses = nn.functional.cross_entropy(logits, labels, reduction="none")
            wrong, in_call = logits.argmax(1) != labels, marks[learnt] == CALL
            counts = torch.stack([losses, torch.ones_like(losses), wrong, in_call, wrong & in_call])
            sums.index_add_(0, owner[learnt.nonzero()[:, 0]], counts.T)
        return dict(zip(_COUNTS, sums.T, strict=True))

    def measure(self, rows: Rows, split: str) -> Metrics:
        metrics = {
            "loss": within(mean(rows["loss"], rows["tokens"])),
            "token_accuracy": within(mean(rows["tokens"] - rows["wrong"], rows["tokens"]), 0, 1),
        }
        if self.data.task == "conversation":
            # Greedy decoding writes a turn exactly if and only if each of its tokens ranks first.
            metrics["exact_match"] = proportion(rows["wrong"] == 0)
        if (calling := rows["call_tokens"] > 0).any():
            metrics["call_accuracy"] = proportion(rows["wrong_in_calls"][calling] == 0)
        return metrics

    def row_scores(self, rows: Rows, split: str) -> Array:
        return np.asarray(rows["loss"] / rows["tokens"].mean())

    def baselines(self, split: str, rows: Rows) -> dict[str, Metrics]:
        if "train" not in self.data.splits:
            return {}
        counts = np.ones(self.tool.model.vocab_size)
        for tokens in self.data.learnt_tokens("train"):
            np.add.at(counts, tokens, 1)
        surprise = -np.log(counts / counts.sum())
        losses = np.array([surprise[tokens].sum() for tokens in self.data.learnt_tokens(split)])
        return {"token_frequency": {"loss": within(mean(losses, rows["tokens"]))}}

    def reporter(self) -> AgentReporter:
        return AgentReporter(self.tool, self.data, self.lora.settings, self.from_scratch)
