"""The Investigator's verifier: does a premise support a hypothesis, contradict it, or neither?"""

import copy
import hashlib
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.files import read_json
from tensorcode.networks.backbones.classifier import class_logits
from tensorcode.networks.backbones.foundation import Foundation, build_model, config_json
from tensorcode.networks.batches import Ragged
from tensorcode.networks.inference import by_packs
from tensorcode.networks.layers import evaluating
from tensorcode.networks.losses import cross_entropy
from tensorcode.networks.weight_changes import weights_stamp
from tensorcode.text.tokenizer import StoredTokenizer, Tokens
from tensorcode.tools.nli_labels import LABELS, checked_order, order_from_names
from tensorcode.tools.part_config import (
    checked_token_limit,
    owned_model,
    provenance,
    usual_token_limit,
)
from tensorcode.training.calibration import TemperatureCalibration

REQUIRED_FIELDS = ("verifier_config", "verifier_tokenizer_json", "verifier_labels")
VERIFIER_FIELDS = (
    *REQUIRED_FIELDS,
    "verifier_tokenizer_special_tokens",
    "verifier_max_tokens",
    "verifier_calibration",
    "verifier_foundation",
)
JOINT_SEPARATOR = "\n\n"
_AUTO_CLASS = "AutoModelForSequenceClassification"
_MAX_TOKENS = 512
_CALIBRATION_SETTINGS = ("min_temperature", "max_temperature", "iterations")

Pair = tuple[str, str]  # premise, hypothesis


class Verifier(nn.Module):
    """A three-way classifier with a temperature, which holds only for the weights it was fit on."""

    calibration_weight_digest: Tensor

    def __init__(self, config: Mapping[str, Any], model: Any = None) -> None:
        """Build from an Investigator's `verifier_*` fields, around `model` if one is given."""
        super().__init__()
        config = checks.fields(config, "a configuration with a verifier", REQUIRED_FIELDS)
        self.labels = checked_order(config["verifier_labels"])
        self.provenance = provenance(config.get("verifier_foundation"))
        self.tokenizer = StoredTokenizer(
            config["verifier_tokenizer_json"], config.get("verifier_tokenizer_special_tokens")
        )
        self.model = model or build_model(_AUTO_CLASS, config["verifier_config"], "verifier_config")
        checks.choice(self.model.config.num_labels, "the number of the verifier's labels", [3])
        self.token_limit = checked_token_limit(
            config.get("verifier_max_tokens", usual_token_limit(self.model, _MAX_TOKENS)),
            "verifier_max_tokens",
            self.model,
        )
        settings = config.get("verifier_calibration", {})
        self.calibration = TemperatureCalibration(
            **checks.fields(settings, "verifier_calibration", optional=_CALIBRATION_SETTINGS)
        )
        self.calibration.after_fit = self._tie_calibration_to_weights
        self.register_buffer("calibration_weight_digest", torch.zeros(32, dtype=torch.uint8))
        self._digested: tuple[object, bytes] = (None, b"")
        self._warn_about_segments()

    def forward(self, pairs: Sequence[Mapping[str, str]]) -> Tensor:
        """Raw logits [n, 3] of `{premise, hypothesis}` pairs, in the order of `labels`."""
        return self.logits(self.tokenize(checked_pairs(pairs)))

    def tokenize(self, pairs: Sequence[Pair]) -> list[Tokens]:
        return self.tokenizer.encode_pairs(pairs, self.token_limit)

    def logits(self, tokens: Sequence[Tokens]) -> Tensor:
        rows = Ragged.of_ids(tokens)
        return by_packs(lambda packed: class_logits(self.model, packed), rows, self.model.device)

    def loss(self, pairs: Sequence[Mapping[str, str]], targets: Sequence[str]) -> Tensor:
        """Mean cross-entropy of the raw logits against a label name for each pair."""
        checked = checked_pairs(pairs)
        names = checks.items(targets, "targets", len(checked), len(checked))
        indices = [[self.labels[checks.choice(name, "a target", LABELS)]] for name in names]
        logits = self.logits(self.tokenize(checked))
        return cross_entropy(logits, torch.tensor(indices, device=logits.device)).mean()

    def check(self, pairs: Sequence[Mapping[str, str]]) -> list[Json]:
        """The calibrated distribution of each pair, with what qualifies it."""
        return self.checks_of(self.tokenize(checked_pairs(pairs)))

    def verify(
        self, hypotheses: Sequence[str], evidence: Sequence[Json], joint: bool
    ) -> list[Json]:
        """Check each hypothesis against each source and, if `joint`, against all as one premise."""
        premises, ids = [s["text"] for s in evidence], [s["source_id"] for s in evidence]
        if joint and evidence:
            premises.append(JOINT_SEPARATOR.join(premises))
        tokens = self.tokenize([(premise, text) for text in hypotheses for premise in premises])
        found = iter(zip(self.checks_of(tokens), tokens, strict=True))
        results = []
        for _ in hypotheses:
            result: Json = {"verifications": [{"source_id": id_, **next(found)[0]} for id_ in ids]}
            if joint:
                result["joint_verification"] = self.as_joint(*next(found), ids) if ids else None
            results.append(result)
        return results

    def drop_stale_calibration(self) -> None:
        """Return to temperature 1 if the weights are no longer those of the fit."""
        stored = bytes(self.calibration_weight_digest.tolist())
        if self.calibration.calibrated and stored != self._weight_digest():
            self.calibration.reset()

    def checks_of(self, tokens: Sequence[Tokens]) -> list[Json]:
        if not tokens:
            return []
        self.drop_stale_calibration()
        with evaluating(self):
            probabilities = self.calibration(self.logits(tokens).float()).softmax(1)
        if not probabilities.isfinite().all():
            raise InputError("the verifier's scores are not finite: its weights are damaged")
        calibrated, count = bool(self.calibration.calibrated), int(self.calibration.sample_count)
        return [
            {
                "distribution": {label: row[index] for label, index in self.labels.items()},
                "origin": "model_inference",
                "calibrated": calibrated,
                "calibration_sample_count": count,
                "input_truncated": encoded.cut,
                "model": copy.deepcopy(self.provenance),
            }
            for row, encoded in zip(probabilities.tolist(), tokens, strict=True)
        ]

    def as_joint(self, check: Json, tokens: Tokens, source_ids: list[str]) -> Json:
        return check | {
            "source_ids": list(source_ids),
            "scope": "joint",
            "max_tokens": self.token_limit,
            "token_count": tokens.full_length,
            "calibration_application": "The temperature for single pairs, used on joined sources.",
        }

    def _tie_calibration_to_weights(self) -> None:
        self._digested = (None, b"")
        self.calibration_weight_digest.copy_(torch.tensor(list(self._weight_digest())))

    def _weight_digest(self) -> bytes:
        stamp = weights_stamp(self.model)
        if stamp != self._digested[0]:
            digest = hashlib.sha256()
            for name, tensor in self.model.state_dict().items():
                digest.update(f"{name}{tensor.dtype}{tuple(tensor.shape)}".encode())
                digest.update(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
            self._digested = (stamp, digest.digest())
        return self._digested[1]

    def _warn_about_segments(self) -> None:
        segments = self.tokenizer.join([0], [0], self.token_limit).segments or []
        if getattr(self.model.config, "type_vocab_size", 0) > 1 and any(segments):
            warnings.warn(
                f"A {self.model.config.model_type} verifier is pretrained with segment ids, but "
                "the artifact format gives it none. It is less accurate until it is fine-tuned "
                "without them (tool=verifier); RoBERTa and DeBERTa models are not affected.",
                stacklevel=1,
            )


def checked_pairs(value: object) -> list[Pair]:
    pairs = []
    for index, entry in enumerate(checks.items(value, "pairs", minimum=1)):
        pair = checks.fields(entry, f"pairs[{index}]", ("premise", "hypothesis"))
        premise = checks.text(pair["premise"], f"pairs[{index}].premise")
        pairs.append((premise, checks.text(pair["hypothesis"], f"pairs[{index}].hypothesis")))
    return pairs


def pretrained_verifier(
    source: Foundation, labels: Mapping[str, int] | None, *, allow_new_head: bool
) -> tuple[Json, Any]:
    """The `verifier_*` fields for a foundation, and its model."""
    if _has_three_way_head(read_json(source.folder / "config.json")):
        model = owned_model(source, _AUTO_CLASS)
        order = _label_order(source, labels, model.config.id2label)
    elif allow_new_head:
        order = checked_order(labels or {label: index for index, label in enumerate(LABELS)})
        model = owned_model(
            source,
            _AUTO_CLASS,
            id2label={index: label for label, index in order.items()},
            label2id=order,
            ignore_mismatched_sizes=True,
        )
    else:
        raise InputError(
            f"{source.repository} is not a three-label classifier; name an NLI model such as "
            "cross-encoder/nli-deberta-v3-small, or train one with tool=verifier"
        )
    fields = {
        "verifier_config": config_json(model),
        "verifier_labels": order,
        "verifier_foundation": source.provenance,
    }
    return fields | source.tokenizer_fields("verifier_"), model


def _has_three_way_head(config: Json) -> bool:
    classifies = any("SequenceClassification" in name for name in config.get("architectures") or ())
    return classifies and len(config.get("id2label") or ()) == len(LABELS)


def _label_order(
    source: Foundation, given: Mapping[str, int] | None, names: Mapping[int, str]
) -> dict[str, int]:
    own = order_from_names(names)
    if given is None and own is None:
        raise InputError(
            f"the labels of {source.repository}, {list(names.values())}, do not say which is "
            "which; give verifier_labels, such as {support: 1, contradiction: 0, unknown: 2}"
        )
    order = checked_order(own if given is None else given)
    if own and order != own:
        message = f"verifier_labels {order} disagree with the model's own names, which give {own}"
        warnings.warn(message, stacklevel=1)
    return order
