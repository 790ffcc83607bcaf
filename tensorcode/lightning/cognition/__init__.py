"""Trains a cognitive Chatbot's generator, verifier and answer model, and sets its thresholds."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor
from torch.optim import Optimizer

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.lightning.base import Scored, ToolModule
from tensorcode.lightning.chatbot import DEFAULT_FOUNDATION
from tensorcode.lightning.cognition.thresholds import Selection, chosen, frontier, trials
from tensorcode.lightning.contract import LISTED_MISTAKES, Details, Example, Rows, Start
from tensorcode.lightning.fitting.optimization import Optimization
from tensorcode.lightning.metrics import Estimate, Metrics, mean, proportion, within
from tensorcode.lightning.retrieval import RetrievalModule
from tensorcode.lightning.verifier import VerifierModule
from tensorcode.networks.backbones.classifier import class_logits
from tensorcode.networks.batches import Array, Batch, LossTerms
from tensorcode.networks.losses import cross_entropy, weighted
from tensorcode.record_files import as_json
from tensorcode.text.answer_scores import answer_scores
from tensorcode.tools.chatbot import Chatbot
from tensorcode.tools.cognition.policy import Policy, settings_from
from tensorcode.tools.part_config import owned


class CognitionModule(ToolModule[Chatbot]):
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
    def build_tool(cls, start: Start, data: Any) -> Chatbot:
        checks.choice(start.architecture, "architecture", ["standard"])
        if start.freeze_foundation:
            raise InputError("freeze_foundation leaves this job nothing to train")
        if not start.init_from:
            return _bootstrapped(cls.completed(start))
        if start.foundation or start.model:
            raise InputError("init_from brings its own model: leave `foundation` and `model` unset")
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
            for change in ({}, {"lr": rate, "peak_lr": rate})
        ]
        return super().make_optimizer([group for group in split if group["params"]])

    def _losses(self, batch: Batch) -> Tensor:
        """For each question: the mean token loss of both writers, and that of its pairs."""
        tool, rows = self.tool.investigator, len(batch["row"])
        losses: Tensor = batch["weight"].new_zeros(rows)
        for name, writer in (("proposal", tool.generator), ("answer", self.tool)):
            totals, counts = writer.target_losses(_part(batch, name))
            losses = losses + totals / counts
        if pairs := _part(batch, "pair"):
            each = cross_entropy(class_logits(tool.verifier.model, pairs), pairs["label"][:, None])
            losses = losses.index_add(0, pairs["row"], each / pairs["row"].bincount()[pairs["row"]])
        return losses

    def loss_terms(self, batch: Batch) -> LossTerms:
        return weighted(self._losses(batch), batch["weight"])

    def score_batch(self, batch: Batch, ablation: str | None) -> Scored:
        split, rows = batch["split"], batch["row"].tolist()
        asked = [_turn(record.inputs) for record in self.data.records(split, rows)]
        others = [{"evidence": self.data.unrelated_evidence(split, row)} for row in rows]
        unrelated = [_turn(own | other) for own, other in zip(asked, others, strict=True)]
        found = [_kept(receipt) for receipt in self.tool.answer_batch(asked + unrelated)]
        related, others = found[: len(rows)], found[len(rows) :]
        return {"loss": self._losses(batch), "related": related, "unrelated": others}

    def _scores(self, rows: Rows, split: str, reply: str = "reply") -> Array:
        """Exact match and F1 [rows, 2]; None is an abstention."""
        texts = (row[reply] for row in rows["related"])
        pairs = zip(texts, self.data.records(split, rows["row"]), strict=True)
        return np.array([answer_scores(t, r.target) if t else (0.0, 0.0) for t, r in pairs])

    def _metrics(self, rows: Rows, split: str, reply: str) -> Metrics:
        exact, f1 = self._scores(rows, split, reply).T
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
        return self._scores(rows, split)[:, 0]

    def baselines(self, split: str, rows: Rows) -> dict[str, Metrics]:
        return {"always_answering": self._metrics(rows, split, "likeliest")}

    def finish(self) -> None:
        rows, settings = self.evaluate("val")[0].rows, self.tool.config["cognition"]
        related = [
            [c | {"right": answer_scores(c["text"], record.target)[0]} for c in row["candidates"]]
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

    @classmethod
    def predict_records(cls, tool: Chatbot, records: Sequence[Example]) -> list[Json]:
        return list(map(_prediction, tool.answer_batch([_turn(r.inputs) for r in records])))

    @classmethod
    def example(cls, tool: Chatbot) -> Json:
        evidence = [{"source_id": "log:1", "text": "The backup failed because the disk was full."}]
        return {"question": "Why did the backup fail?", "evidence": evidence}

    def usage(self) -> str:
        return f"print(tool({self.example(self.tool)!r}))"

    def details(self, rows: Rows, split: str) -> Details:
        exact = self.row_scores(rows, split)
        wrong = [i for i, row in enumerate(rows["related"]) if row["reply"] and not exact[i]]
        wrong = wrong[:LISTED_MISTAKES]
        return Details(
            [
                {
                    "question": record.inputs["question"],
                    "expected": record.target[0],
                    "answered": rows["related"][row]["reply"],
                }
                for row, record in zip(wrong, self.data.records(split, wrong), strict=True)
            ]
        )

    def facts(self) -> Json:
        tool = self.tool.investigator
        parts = {"encoder": tool.config.get("foundation"), "verifier": tool.verifier.provenance}
        policy = Policy(**self.tool.config["cognition"].get("policy") or {})
        rules = {"policy": as_json(policy), "parts": parts}
        chosen = {"selection": self._choice} if self._choice else {}
        return rules | {"screening": tool.extras.get("screening")} | chosen

    def notes(self) -> list[str]:
        notes = [
            "`answered` is the share of questions with a reply, `precision` the share of replies "
            "that match exactly, and `exact_match` their product. `unrelated_abstention` is "
            "measured with another record's evidence. A reply that passes may still be wrong."
        ]
        if self._choice:
            notes.append(
                "The thresholds were chosen on the validation rows, so only the test results are "
                "independent. The verifier learned from synthetic pairs made from the answers. The "
                "ranker was not trained, and does not choose among generated answers."
            )
            if not self._choice["met"]:
                notes.append(
                    "No thresholds met `selection`; those with the surest precision are set."
                )
        return notes


def _bootstrapped(start: Start) -> Chatbot:
    options, foundation = dict(start.model), str(start.foundation)
    encoder = options.pop("encoder", RetrievalModule.default_foundation)
    verifier = options.pop("verifier", VerifierModule.default_foundation)
    parts = {
        "verification_scope": options.pop("verification_scope", "source"),
        "generator_options": {k: v for k, v in options.items() if k.endswith("_tokens")},
    }
    return Chatbot.from_cognitive_foundations(
        *(foundation, encoder, foundation, verifier),
        language_revision=start.revision,
        generator_revision=start.revision,
        investigator_options=parts,
        prompts=start.prompts,
        **options,
    )


def _part(batch: Batch, name: str) -> Batch:
    return {
        key.removeprefix(f"{name}."): v for key, v in batch.items() if key.startswith(f"{name}.")
    }


def _turn(inputs: Json) -> Json:
    evidence = [
        {key: source[key] for key in ("source_id", "text")} for source in inputs["evidence"]
    ]
    return {"question": inputs["question"], "evidence": evidence}


def _prediction(receipt: Json) -> Json:
    shown = ("text", "claim", "likelihood", "accepted_by_policy", "verifications")
    candidates = receipt["cognition"]["candidates"]
    return {
        "text": receipt["text"],
        "abstained": receipt["abstention_enforced"],
        "input_truncated": receipt["input_truncated"],
        "candidates": [{key: c[key] for key in shown if key in c} for c in candidates],
    }


def _kept(receipt: Json) -> Json:
    candidates = receipt["cognition"]["candidates"]
    likeliest = max(candidates, key=lambda c: c.get("likelihood", 0), default={"text": None})
    return {
        "reply": None if receipt["abstention_enforced"] else receipt["text"],
        "likeliest": likeliest["text"],
        "candidates": candidates,
    }
