"""Trains a cognitive Chatbot's generator, verifier and answer model, and sets its thresholds."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.optim import Optimizer

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.lightning.base import Scored, ToolModule
from tensorcode.lightning.chatbot import DEFAULT_FOUNDATION
from tensorcode.lightning.cognition.data import QuestionData, reply_scores, scores_of
from tensorcode.lightning.cognition.prediction import CognitionPredictor, turn_of
from tensorcode.lightning.cognition.report import CognitionReporter
from tensorcode.lightning.cognition.thresholds import Question, Selection, chosen, frontier, trials
from tensorcode.lightning.contract import Rows, Start
from tensorcode.lightning.fitting.optimization import Optimization
from tensorcode.lightning.metrics import Estimate, Metrics, mean, proportion, within
from tensorcode.lightning.retrieval import RetrievalModule
from tensorcode.lightning.verifier import VerifierModule
from tensorcode.networks.backbones.classifier import class_logits
from tensorcode.networks.batches import Array, Batch, LossTerms
from tensorcode.networks.losses import cross_entropy, weighted
from tensorcode.record_files import as_json
from tensorcode.tools.chatbot import Chatbot
from tensorcode.tools.cognition.policy import settings_from
from tensorcode.tools.part_config import owned


class CognitionModule(ToolModule[Chatbot, QuestionData]):
    predictor = CognitionPredictor()
    tool_class = Chatbot
    monitor = "exact_match"
    ablations = ()
    export_check_rows = 16
    capturable = False  # three models pad to shapes of their own, which seldom recur together

    def __init__(
        self,
        tool: Chatbot,
        *,
        selection: Mapping[str, float] | None = None,
        verifier_lr: float = 3e-5,
        **options: Any,
    ) -> None:
        super().__init__(tool, **options)
        investigator = owned(tool.investigator, "cognition")
        if self.workspace_ablation:
            raise InputError("this job has no workspace ablation")
        self.selection = settings_from(Selection, selection or {}, "selection")
        self.verifier_lr = checks.number(verifier_lr, "module.verifier_lr", 0)
        self._choice: Json = {}
        # Tables and heads are over half of the weights, and few of their rows would be trained.
        models = (tool.foundation, investigator.generator.foundation, investigator.verifier.model)
        tables = [t for m in models for t in (m.get_input_embeddings(), m.get_output_embeddings())]
        for part in filter(None, (*tables, investigator.rank, investigator.episodic_encoder)):
            part.requires_grad_(False)

    @classmethod
    def completed(cls, start: Start) -> Start:
        if start.init_from:
            return start
        return replace(start, foundation=start.foundation or DEFAULT_FOUNDATION)

    @classmethod
    def build_tool(cls, start: Start, data: QuestionData) -> Chatbot:
        start.require_standard(may_freeze=False)
        if not start.init_from:
            return _bootstrapped(cls.completed(start))
        start.require_same_model()
        bot = Chatbot.from_pretrained(start.init_from, prompts=start.prompts)
        owned(bot.investigator, "cognition").set_screening({})
        return bot

    def default_optimization(self) -> Optimization:
        return Optimization(lr=3e-4, foundation_lr=1e-4)

    def default_epochs(self, steps_per_epoch: int) -> int:
        return int(np.clip(round(100 / steps_per_epoch), 2, 10))

    def make_optimizer(self, groups: list[dict[str, Any]]) -> Optimizer:
        own, rate = set(self.tool.investigator.verifier.parameters()), self.verifier_lr
        split = [
            group | change | {"params": [p for p in group["params"] if (p in own) == bool(change)]}
            for group in groups
            for change in ({}, {"lr": rate})
        ]
        return super().make_optimizer([group for group in split if group["params"]])

    def shardable_models(self) -> list[nn.Module]:
        return [self.tool.foundation, self.tool.investigator.generator.foundation]

    def _losses(self, batch: Batch) -> Tensor:
        """For each question: the mean token loss of both writers, and that of its pairs."""
        tool, rows = self.tool.investigator, len(batch["row"])
        losses: Tensor = batch["weight"].new_zeros(rows)
        for name, writer in (("proposal", tool.generator), ("answer", self.tool)):
            totals, counts = writer.target_losses(part := _part(batch, name))
            losses = losses.index_add(0, part["row"], (totals / counts).to(losses.dtype))
        if pairs := _part(batch, "pair"):
            each = cross_entropy(class_logits(tool.verifier.model, pairs), pairs["label"][:, None])
            losses = losses.index_add(0, pairs["row"], each / pairs["row"].bincount()[pairs["row"]])
        return losses

    def loss_terms(self, batch: Batch) -> LossTerms:
        return weighted(self._losses(batch), batch["weight"])

    def score_batch(self, batch: Batch, ablation: str | None) -> Scored:
        split, rows = batch["split"], batch["row"].tolist()
        asked = [turn_of(record.inputs) for record in self.data.records(split, rows)]
        others = [{"evidence": self.data.unrelated_evidence(split, row)} for row in rows]
        unrelated = [turn_of(own | other) for own, other in zip(asked, others, strict=True)]
        found = [_kept(receipt) for receipt in self.tool.answer_batch(asked + unrelated)]
        related, others = found[: len(rows)], found[len(rows) :]
        return {"loss": self._losses(batch), "related": related, "unrelated": others}

    def _metrics(self, rows: Rows, split: str, reply: str) -> Metrics:
        exact, f1 = reply_scores(self.data, rows, split, reply).T
        given = np.array([bool(row[reply]) for row in rows["related"]])
        unknown = Estimate(0.0, 0.0, 1.0)
        return {
            "exact_match": proportion(exact),
            "answered": proportion(given),
            "precision": proportion(exact[given]) if given.any() else unknown,
            "answered_f1": within(mean(f1[given]), 0, 1) if given.any() else unknown,
            "unrelated_abstention": proportion(np.array([not r[reply] for r in rows["unrelated"]])),
        }

    def measure(self, rows: Rows, split: str) -> Metrics:
        return self._metrics(rows, split, "reply") | {"loss": within(mean(rows["loss"]))}

    def row_scores(self, rows: Rows, split: str) -> Array:
        return reply_scores(self.data, rows, split)[:, 0]

    def baselines(self, split: str, rows: Rows) -> dict[str, Metrics]:
        screening = self.tool.investigator.screening
        name = "bare_writer" if screening and screening.read_apart else "always_answering"
        found = {name: self._metrics(rows, split, "likeliest")}
        silent = [scores_of(None, record.target)[0] for record in self.data.records(split)]
        if any(silent):
            found["always_abstaining"] = {"exact_match": proportion(np.array(silent))}
        return found

    def finish(self) -> None:
        rows, settings = self.evaluate("val")[0].rows, self.tool.config["cognition"]
        related = [
            Question(row["candidates"], record.target)
            for row, record in zip(rows["related"], self.data.records("val"), strict=True)
        ]
        tool = self.tool.investigator
        tried = trials(related, [row["candidates"] for row in rows["unrelated"]], tool.screening)
        best = chosen(tried, self.selection)
        settings["policy"] = as_json(best.policy)
        tool.set_screening(as_json(best.screening))
        self.tool.reset_session()
        self._choice = {
            "split": "val",
            **as_json(self.selection),
            "met": best.meets(self.selection),
            "frontier": frontier(tried, self.selection),
        }

    def reporter(self) -> CognitionReporter:
        return CognitionReporter(self.tool, self.data, self._choice)


def _bootstrapped(start: Start) -> Chatbot:
    options, foundation = dict(start.model), str(start.foundation)
    encoder = options.pop("encoder", RetrievalModule.default_foundation)
    verifier = options.pop("verifier", VerifierModule.default_foundation)
    scope = options.pop("verification_scope", "source")
    apart = options.pop("read_apart", scope == "source")
    parts = {
        "verification_scope": scope,
        "generator_options": {k: v for k, v in options.items() if k.endswith("_tokens")},
    }
    return Chatbot.from_cognitive_foundations(
        *(foundation, encoder, foundation, verifier),
        language_revision=start.revision,
        generator_revision=start.revision,
        investigator_options=parts,
        prompts=start.prompts,
        screening={"read_apart": checks.boolean(apart, "model.read_apart")},
        **options,
    )


def _part(batch: Batch, name: str) -> Batch:
    return {
        key.removeprefix(f"{name}."): v for key, v in batch.items() if key.startswith(f"{name}.")
    }


def _kept(receipt: Json) -> Json:
    candidates = receipt["cognition"]["candidates"]
    readings = receipt["cognition"].get("readings")
    unchecked = candidates if readings is None else [r | {"text": r["answer"]} for r in readings]
    answers = (guess for guess in unchecked if guess["text"])
    likeliest = max(answers, key=lambda c: c.get("likelihood", 0), default={"text": None})
    return {
        "reply": None if receipt["abstention_enforced"] else receipt["text"],
        "likeliest": likeliest["text"],
        "candidates": candidates,
    }
