"""The Investigator: ranks hypotheses against sourced evidence; may propose, verify, remember."""

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Self

import torch
from torch import Tensor

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.files import PathLike, blaming, read_json
from tensorcode.networks.backbones.foundation import Foundation
from tensorcode.networks.batches import Ragged
from tensorcode.networks.losses import cross_entropy
from tensorcode.record_files import as_json
from tensorcode.text.answer_scores import answer_words
from tensorcode.text.claims import statement
from tensorcode.text.prompts import DEFAULTS, READING, Prompts
from tensorcode.tools.base import fill_defaults
from tensorcode.tools.candidate_cache import CandidateCache
from tensorcode.tools.cognition.documents import Documents
from tensorcode.tools.cognition.embedding import Embedder
from tensorcode.tools.cognition.policy import Screening, settings_from
from tensorcode.tools.cognition.reasoner import Reasoner
from tensorcode.tools.cognition.relevance import excerpts
from tensorcode.tools.cognition.session import CognitiveSession
from tensorcode.tools.cognition.verification import Claim, verify_claims
from tensorcode.tools.part_config import Part, owned
from tensorcode.tools.proposer import DEFAULT_COUNT, MAX_PROPOSALS
from tensorcode.tools.ranker import Inputs
from tensorcode.tools.ranker_config import RANKER_FIELDS
from tensorcode.tools.ranking_inputs import HYPOTHESES, Case, checked_evidence, feedback_target
from tensorcode.tools.retrieval_encoder import RetrievalEncoder, pretrained_encoder
from tensorcode.tools.text_writer import TextWriter
from tensorcode.tools.verifier import VERIFIER_FIELDS, Verifier, pretrained_verifier

_DEFAULTS = {
    "verification_scope": "source",
    "max_proposals": MAX_PROPOSALS,
    "proposal_template_version": 1,
}
# The format demands a ranker. With this vocabulary it knows no word, so it prefers no hypothesis.
_NO_VOCABULARY = ["untrained_ranker"]
_IN_THE_REFERENCE = (
    "Use tensorcode-lightning for this model. The public `tensorcode` package may load it, but "
    "ignores its prompts and screening and so answers badly: asked for the capital of France, "
    'such a model proposes "France".'
)


class Investigator(Reasoner):
    """Gives each hypothesis a probability, in view of a question and its evidence."""

    config_fields = (*RANKER_FIELDS, *_DEFAULTS, *VERIFIER_FIELDS, "retrieval_encoder", "generator")
    keys = HYPOTHESES
    gives_probabilities = True
    proposes = "hypothesis"
    default_wording = DEFAULTS["proposal"]
    nothing_generated = "no_hypotheses_generated"

    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__(config)
        fill_defaults(self.config, _DEFAULTS)
        checks.fields(self.config.get("generator", {}), "generator")
        checks.choice(self.config["verification_scope"], "verification_scope", ("source", "joint"))
        checks.integer(self.config["max_proposals"], "max_proposals")
        checks.choice(self.config["proposal_template_version"], "proposal_template_version", (1, 2))
        self.verifier = Verifier(self.config) if "verifier_config" in self.config else None
        self.episodic_encoder = (
            RetrievalEncoder(self.config["retrieval_encoder"])
            if "retrieval_encoder" in self.config
            else None
        )
        self.sentence_cache = CandidateCache()
        self.documents = None

    @classmethod
    def without_ranker(cls, **options: Any) -> Self:
        """An Investigator to hold a verifier or a retrieval encoder and nothing else."""
        return cls({"vocabulary": _NO_VOCABULARY} | options)

    @property
    def has_ranker(self) -> bool:
        return bool(self.config["vocabulary"] != _NO_VOCABULARY)

    @classmethod
    def from_foundations(
        cls,
        encoder_repo: PathLike,
        generator_repo: PathLike,
        verifier_repo: PathLike,
        *,
        verifier_labels: Mapping[str, int] | None = None,
        encoder_revision: str | None = None,
        generator_revision: str | None = None,
        verifier_revision: str | None = None,
        generator_options: Mapping[str, Any] | None = None,
        retrieval_repo: PathLike | None = None,
        retrieval_revision: str | None = None,
        retrieval_options: Mapping[str, Any] | None = None,
        screening: Mapping[str, Any] | None = MappingProxyType({}),
        local_files_only: bool = False,
        **options: Any,
    ) -> Self:
        """An Investigator that can propose and verify. `options` are configuration fields."""
        if retrieval_repo is not None:
            checks.fields(retrieval_options, "retrieval_options", ("pooling", "normalize"))
        elif retrieval_options is not None or retrieval_revision is not None:
            raise InputError("retrieval_options and retrieval_revision need a retrieval_repo")
        where: Json = {"local_files_only": local_files_only}
        nli = {key: options.pop(key) for key in VERIFIER_FIELDS if key in options} | where
        tool = cls.from_foundation(encoder_repo, revision=encoder_revision, **where, **options)
        tool.add_generator(
            generator_repo, revision=generator_revision, **where, **generator_options or {}
        )
        tool.add_verifier(
            verifier_repo, revision=verifier_revision, verifier_labels=verifier_labels, **nli
        )
        if retrieval_repo is not None:
            tool.add_retrieval_encoder(
                retrieval_repo, revision=retrieval_revision, **where, **retrieval_options or {}
            )
        tool.set_screening({"read_apart": tool.config["verification_scope"] == "source"})
        tool.set_screening(screening)
        return tool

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
        self.set_screening({})
        return self.verifier

    def set_screening(self, settings: Mapping[str, Any] | None) -> None:
        """Change some settings of `screening`, or with None, switch it off."""
        if settings is None:
            self.extras.pop("screening", None)
        else:
            merged = self.extras.get("screening", {}) | checks.fields(settings, "screening")
            self.extras["screening"] = as_json(settings_from(Screening, merged, "screening"))

    def use_documents(self, folder: PathLike | None) -> Documents | None:
        """Let every session answer from the text and Markdown files in a folder, or from none.

        Call it again after a file has changed. The documents are not saved with the tool.
        """
        self.documents = None if folder is None else Documents.read(folder, Embedder(self))
        return self.documents

    def caveats(self) -> list[str]:
        return [_IN_THE_REFERENCE] * bool(self.generator and self.verifier and self.screening)

    def after_load(self) -> None:
        super().after_load()
        _ = self.screening

    def stored_prompts(self) -> dict[str, str]:
        keys = ["retrieval_query"] * bool(self.verifier)
        keys += READING * bool(self.screening and self.screening.read_apart)
        return Prompts(super().stored_prompts()).with_defaults(*keys)

    def take_parts_from(self, other: Self) -> None:
        super().take_parts_from(other)
        self.set_screening(other.extras.get("screening"))

    def generated(
        self, generator: TextWriter, prompts: list[list[int]], count: int
    ) -> list[list[Json]]:
        if self.screening is None:
            return super().generated(generator, prompts, count)
        found = generator.likely_beams(Ragged.of(prompts), count)
        return [_pooled({text.strip(): share for text, share in beams}) for beams in found]

    def fitting_evidence(self, case: Case, fits: Callable[[list[Json]], bool]) -> list[Json]:
        if self.screening is None:
            return super().fitting_evidence(case, fits)
        return excerpts(Embedder(self), case.evidence, case.task, fits)

    def verify(self, hypothesis: str, evidence: Sequence[Json]) -> Json:
        """How far each source supports or contradicts the hypothesis.

        Args:
            hypothesis: A statement.
            evidence: A list of `{source_id, text}`.
        """
        return self.verify_batch([checks.text(hypothesis, "hypothesis")], evidence)[0]

    def verify_batch(self, hypotheses: Sequence[str], evidence: Sequence[Json]) -> list[Json]:
        texts, sources = checks.texts(hypotheses, "hypotheses", 0), checked_evidence(evidence)
        return verify_claims(self, [Claim(text, sources) for text in texts])

    def investigate(self, inputs: Inputs, *, count: int = DEFAULT_COUNT) -> Json:
        """Rank the supplied or proposed hypotheses, and check each against the evidence.

        Args:
            inputs: The `question`, its `evidence` and perhaps `hypotheses`.
            count: How many candidates to propose.
        """
        return self.investigations([self.case_of(inputs)], count)[0]

    def investigations(self, cases: Sequence[Case], count: int) -> list[Json]:
        owned(self.verifier, "verifier")
        receipts, claims = self.rank_proposed(cases, count), []
        for case, receipt in zip(cases, receipts, strict=True):
            for candidate in receipt["candidates"]:
                claim = candidate["text"]
                if self.screening and not case.candidates:
                    claim = candidate["claim"] = statement(case.task, claim)
                claims.append(Claim(claim, case.evidence))
        verified = iter(verify_claims(self, claims))
        for receipt in receipts:
            for candidate in receipt["candidates"]:
                candidate.pop("joint_verification", None)  # one that the caller sent along
                candidate |= next(verified)
            receipt["verification_scope"] = self.config["verification_scope"]
            receipt["verification_semantics"] = "A model's scores, which do not affect selected_id."
        return receipts

    def without_candidates(self, inputs: Inputs) -> Json:
        if self.generator is None or self.verifier is None:
            return super().without_candidates(inputs)
        return self.investigate(inputs)

    def new_cognitive_session(
        self,
        *,
        policy: Mapping[str, float] | None = None,
        memory: Mapping[str, int] | None = None,
        max_records: int | None = None,
    ) -> CognitiveSession:
        """Revisable evidence and, if `memory` is given, episodic memory."""
        return CognitiveSession(self, policy, memory, max_records)

    def load_cognitive_session(self, path: PathLike) -> CognitiveSession:
        stored = read_json(path)
        with blaming(path):
            return CognitiveSession.restored(self, stored)

    def loss(self, inputs: Inputs, targets: Any) -> Tensor:
        """Cross-entropy against a hypothesis id, an index or a distribution.

        Args:
            inputs: As for a call.
            targets: The right hypothesis, in one of those forms.
        """
        case, scores = self.scored(inputs)
        indices, shares = (
            torch.tensor([part], device=scores.device)
            for part in feedback_target(targets, case.candidate_ids)
        )
        return cross_entropy(scores, indices, shares).mean()

    def verification_loss(
        self, pairs: Sequence[Mapping[str, str]], targets: Sequence[str]
    ) -> Tensor:
        return owned(self.verifier, "verifier").loss(pairs, targets)

    def retrieval_loss(self, inputs: Mapping[str, Any], targets: Any) -> Tensor:
        return owned(self.episodic_encoder, "retrieval encoder").loss(inputs, targets)

    def losses(self) -> dict[str, Callable[[Any, Any], Tensor]]:
        return {
            **super().losses(),
            "verification": self.verification_loss,
            "retrieval": self.retrieval_loss,
        }

    def _adopted(self, part: Part) -> Part:
        return part.to(self.device).train(self.training)


def _pooled(beams: dict[str, float]) -> list[Json]:
    """Texts that differ only in case, punctuation or articles give one answer."""
    keys = {text: tuple(answer_words(text)) for text in beams}
    totals = {key: sum(beams[t] for t in beams if keys[t] == key) for key in keys.values()}
    return [{"text": text, "likelihood": min(totals[key], 1.0)} for text, key in keys.items()]
