"""The Investigator: ranks hypotheses against sourced evidence, and may verify and retrieve."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, TypeVar

import torch
from torch import Tensor, nn

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.files import PathLike
from tensorcode.networks.foundation import Foundation
from tensorcode.networks.losses import cross_entropy
from tensorcode.tools.ranker import Inputs, Ranker
from tensorcode.tools.ranker_config import RANKER_FIELDS, fill_defaults
from tensorcode.tools.ranking_inputs import HYPOTHESES, checked_evidence, feedback_target
from tensorcode.tools.retrieval_encoder import RetrievalEncoder, pretrained_encoder
from tensorcode.tools.verifier import VERIFIER_FIELDS, Verifier, pretrained_verifier

_DEFAULTS = {"verification_scope": "source", "max_proposals": 16, "proposal_template_version": 1}
# The format demands a ranker. With this vocabulary it knows no word, so it prefers no hypothesis.
_NO_VOCABULARY = ["untrained_ranker"]

Part = TypeVar("Part", bound=nn.Module)


class Investigator(Ranker):
    config_fields = (*RANKER_FIELDS, *_DEFAULTS, *VERIFIER_FIELDS, "retrieval_encoder")
    keys = HYPOTHESES
    gives_probabilities = True

    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__(config)
        fill_defaults(self.config, _DEFAULTS)
        checks.choice(self.config["verification_scope"], "verification_scope", ("source", "joint"))
        checks.integer(self.config["max_proposals"], "max_proposals")
        checks.choice(self.config["proposal_template_version"], "proposal_template_version", (1, 2))
        self.verifier = Verifier(self.config) if "verifier_config" in self.config else None
        self.episodic_encoder = (
            RetrievalEncoder(self.config["retrieval_encoder"])
            if "retrieval_encoder" in self.config
            else None
        )

    @classmethod
    def without_ranker(cls, **options: Any) -> Self:
        """An Investigator to hold a verifier or a retrieval encoder and nothing else."""
        return cls({"vocabulary": _NO_VOCABULARY} | options)

    @property
    def has_ranker(self) -> bool:
        return bool(self.config["vocabulary"] != _NO_VOCABULARY)

    @classmethod
    def from_retrieval_foundation(
        cls,
        repo: PathLike,
        *,
        pooling: str,
        normalize: bool,
        revision: str | None = None,
        max_tokens: int | None = None,
        freeze_foundation: bool = False,
        local_files_only: bool = False,
        **options: Any,
    ) -> Self:
        """Copy a pretrained text encoder for retrieval; `options` configure the rest."""
        tool = cls(options) if "foundation_config" in options else cls.without_ranker(**options)
        tool.add_retrieval_encoder(
            repo,
            revision=revision,
            local_files_only=local_files_only,
            pooling=pooling,
            normalize=normalize,
            freeze_foundation=freeze_foundation,
            **({} if max_tokens is None else {"max_tokens": max_tokens}),
        )
        return tool

    def add_retrieval_encoder(
        self,
        repo: PathLike,
        *,
        revision: str | None = None,
        local_files_only: bool = False,
        **options: Any,
    ) -> RetrievalEncoder:
        """Own a pretrained encoder from now on. `options` are `retrieval_encoder` fields."""
        source = Foundation.find(repo, revision=revision, local_files_only=local_files_only)
        config, model = pretrained_encoder(source)
        config |= checks.plain(options, "options")
        self.episodic_encoder = self._adopted(RetrievalEncoder(config, model))
        self.config["retrieval_encoder"] = config
        return self.episodic_encoder

    def add_verifier(
        self,
        repo: PathLike,
        *,
        revision: str | None = None,
        local_files_only: bool = False,
        verifier_labels: Mapping[str, int] | None = None,
        allow_new_head: bool = False,
        **options: Any,
    ) -> Verifier:
        """Own a pretrained NLI model from now on. `options` are `verifier_*` fields.

        With `allow_new_head`, any other encoder gets a random head, which then needs training.
        """
        options = checks.fields(checks.plain(options), "verifier", optional=VERIFIER_FIELDS)
        source = Foundation.find(repo, revision=revision, local_files_only=local_files_only)
        fields, model = pretrained_verifier(source, verifier_labels, allow_new_head=allow_new_head)
        self.verifier = self._adopted(Verifier(fields | options, model))
        self.config |= fields | options
        return self.verifier

    def take_parts_from(self, other: "Investigator") -> None:
        """Take over everything but the ranker, as when a new ranker joins trained parts."""
        self.config |= {k: v for k, v in other.configuration().items() if k not in RANKER_FIELDS}
        for name, part in other.named_children():
            if part is not other.rank:
                setattr(self, name, part.train(self.training))

    def verify(self, hypothesis: str, evidence: Sequence[Json]) -> Json:
        """How far each source supports or contradicts the hypothesis."""
        return self.verify_batch([checks.text(hypothesis, "hypothesis")], evidence)[0]

    def verify_batch(self, hypotheses: Sequence[str], evidence: Sequence[Json]) -> list[Json]:
        return owned(self.verifier, "verifier").verify(
            checks.texts(hypotheses, "hypotheses", minimum=0),
            checked_evidence(evidence),
            joint=self.config["verification_scope"] == "joint",
        )

    def loss(self, inputs: Inputs, targets: Any) -> Tensor:
        """Cross-entropy against a hypothesis id, an index or a distribution."""
        case, scores = self.scored(inputs)
        indices, shares = (
            torch.tensor([part], device=scores.device)
            for part in feedback_target(targets, case.candidate_ids)
        )
        return cross_entropy(scores, indices, shares).mean()

    def verification_loss(self, pairs: Sequence[Inputs], targets: Sequence[str]) -> Tensor:
        return owned(self.verifier, "verifier").loss(pairs, targets)

    def retrieval_loss(self, inputs: Inputs, targets: Any) -> Tensor:
        return owned(self.episodic_encoder, "retrieval encoder").loss(inputs, targets)

    def objective(self, inputs: Any, targets: Any) -> Tensor:
        """`loss`, or the loss that `{mode, inputs}` names."""
        if not isinstance(inputs, Mapping) or set(inputs) != {"mode", "inputs"}:
            return self.loss(inputs, targets)
        losses: dict[str, Callable[[Any, Any], Tensor]] = {
            "rank": self.loss,
            "verification": self.verification_loss,
            "retrieval": self.retrieval_loss,
        }
        return losses[checks.choice(inputs["mode"], "mode", losses)](inputs["inputs"], targets)

    def _adopted(self, part: Part) -> Part:
        return part.to(self.device).train(self.training)


def owned(part: Part | None, name: str) -> Part:
    if part is None:
        raise InputError(f"this tool has no {name}")
    return part
