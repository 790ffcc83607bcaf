"""What Investigator, Decision and Planner share: scoring supplied candidates against evidence."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from tensorcode import checks
from tensorcode.artifacts.weights import is_loading
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.files import PathLike
from tensorcode.networks import speedups
from tensorcode.networks.backbones.foundation import Foundation, config_json, max_positions
from tensorcode.networks.batches import Ragged, TokenRows, offsets_of
from tensorcode.networks.layers import evaluating
from tensorcode.networks.rankers.pairs import among
from tensorcode.networks.rankers.standard import Ranking, summary_of
from tensorcode.networks.workspace import checked_ablation
from tensorcode.text.prompts import Prompts
from tensorcode.text.tokenizer import Tokens
from tensorcode.text.vocabulary import Vocabulary, refuse_unmatchable
from tensorcode.tools.base import PretrainedModule, refuse_context
from tensorcode.tools.candidate_cache import CandidateCache
from tensorcode.tools.case_encoding import CaseTexts, EncodedCases
from tensorcode.tools.confidence import (
    Confidence,
    SeveralLabels,
    centres_as_text,
    centres_from_text,
    signals_of,
    similarities,
)
from tensorcode.tools.ranker_config import ARCHITECTURES, DEFAULTS, build_ranker, token_limit
from tensorcode.tools.ranking_inputs import Case, RankingKeys, checked_candidates, checked_case
from tensorcode.tools.ranking_session import RankingSession

#: A classifier also takes its text alone.
Inputs = Mapping[str, Any] | str
# From here on, splitting words on arrays is faster than splitting each text.
_MANY_CHARACTERS = 2_000


class Ranker(PretrainedModule):
    keys: ClassVar[RankingKeys]
    #: Whether scores are logits, as opposed to predicted outcomes.
    gives_probabilities: ClassVar[bool]

    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__(config)
        self.tokenizer, self.rank = build_ranker(self.config)
        self.token_limit = token_limit(self.config, self.rank)
        self._cache = CandidateCache()
        self._centres: tuple[object, Tensor | None] = (None, None)
        # The reference saves artifacts with these faults, and those have to stay loadable.
        if not is_loading():
            if isinstance(self.tokenizer, Vocabulary):
                refuse_unmatchable(self.config["vocabulary"])
            if self.token_limit < self.config["max_tokens"]:
                raise InputError(f"max_tokens is over the encoder's {self.token_limit} positions")

    @classmethod
    def from_foundation(
        cls,
        repo: PathLike,
        *,
        revision: str | None = None,
        local_files_only: bool = False,
        prompts: Mapping[str, str] | None = None,
        architecture: str = "standard",
        **options: Any,
    ) -> Self:
        """Copy a pretrained encoder; the workspace and the head start random.

        Args:
            repo: A transformers encoder's Hub id or folder.
            revision: A branch, tag or commit on the Hub.
            local_files_only: Use only the Hub's local cache.
            prompts: Wording by name, in place of the default or the stored one.
            architecture: `"standard"` or `"cross"`.
            options: Configuration fields, such as `dimensions` or `freeze_foundation`.
        """
        kind = ARCHITECTURES[checks.choice(architecture, "architecture", ARCHITECTURES)]
        source = Foundation.find(repo, revision=revision, local_files_only=local_files_only)
        pretrained = kind.pretrained(source)
        limit = DEFAULTS["max_tokens"]
        tool = cls(
            {
                "architecture_version": kind.version,
                "foundation_config": config_json(pretrained),
                "foundation": source.provenance | {"workspace_initialization": "random"},
                "max_tokens": min(limit, max_positions(pretrained) or limit),
                **source.tokenizer_fields(),
                **options,
            }
        )
        assert tool.rank.foundation is not None
        tool.rank.foundation.model.load_state_dict(pretrained.state_dict())
        tool.prompts = Prompts(prompts)
        return tool

    @property
    def labels(self) -> list[Json]:
        """The candidates learned from a labelled table. Inputs that name none get these."""
        return (
            checked_candidates(self.extras["labels"], "labels") if "labels" in self.extras else []
        )

    @property
    def label_centres(self) -> Tensor | None:
        """For each of `labels`, the mean direction of its training rows' summaries."""
        text = self.extras.get("label_centres")
        if text is not self._centres[0]:
            shape = len(self.labels), self.config["dimensions"]
            self._centres = text, None if text is None else centres_from_text(text, shape)
        centres = self._centres[1]
        return None if centres is None else centres.to(self.device)

    @label_centres.setter
    def label_centres(self, centres: Tensor | None) -> None:
        self.extras.pop("label_centres", None)
        if centres is not None:
            self.extras["label_centres"] = centres_as_text(centres)

    def steady_parameters(self) -> list[nn.Parameter]:
        """A linear classifier learns in its words' votes, or in its labels' vectors."""
        network = self.rank
        if self.label_centres is None or not network.score.is_dot_product():
            return []
        learning = network.candidate if network.foundation else network.encode
        return [p for p in network.parameters() if p is not learning.module.weight]

    def after_load(self) -> None:
        _ = self.labels, self.label_centres
        _ = Confidence.read(self.extras), SeveralLabels.read(self.extras)

    def stored_prompts(self) -> dict[str, str]:
        return self.prompts.with_defaults("dialogue")

    def forward(
        self, inputs: Inputs, *, context: object = None, workspace_ablation: str | None = None
    ) -> Json:
        """Rank the candidates and return the receipt.

        Args:
            inputs: The task, its `evidence` and its candidates. A classifier also takes its text
                alone.
            context: Must be empty.
            workspace_ablation: `"zero"` or `"bypass"` switches the workspace off for this call.
        """
        refuse_context(context)
        case = self.case_of(inputs)
        if not case.candidates:
            return self.without_candidates(inputs)
        return self.receipts([case], workspace_ablation)[0]

    def predict(self, inputs: Inputs, **options: Any) -> Json:
        receipt: Json = self(inputs, **options)
        return receipt

    def predict_batch(
        self, inputs: Iterable[Inputs], *, workspace_ablation: str | None = None
    ) -> list[Json]:
        """The receipt of each input, in order, as single calls would give it.

        Args:
            inputs: A list of what a single call takes.
            workspace_ablation: `"zero"` or `"bypass"` switches the workspace off for this call.
        """
        if isinstance(inputs, Mapping | str):
            raise checks.refusal("inputs", "a list of inputs", inputs)
        given, cases, labels = list(inputs), [], self.labels
        try:  # `blaming` each input would slow a large batch down
            for one in given:
                cases.append(self.case_of(one, labels))
        except InputError as error:
            raise InputError(f"inputs[{len(cases)}]: {error}") from None
        ranked = iter(self.receipts([c for c in cases if c.candidates], workspace_ablation))
        return [
            next(ranked) if case.candidates else self.without_candidates(one)
            for case, one in zip(cases, given, strict=True)
        ]

    def new_session(self) -> RankingSession:
        """A session, which keeps receipts and says when the choice changes."""
        return RankingSession(self)

    def without_candidates(self, inputs: Inputs) -> Json:
        raise InputError(
            f"the input lacks the field {self.keys.candidates!r}, "
            "and this tool has no generator to propose any"
        )

    def case_of(self, inputs: Inputs, labels: list[Json] | None = None) -> Case:
        if isinstance(inputs, str) and (labels or self.labels):
            inputs = {self.keys.task: inputs}
        case = checked_case(inputs, self.keys, needs_candidates=False)
        case.candidates = case.candidates or labels or self.labels
        return case

    def texts_of(self, case: Case) -> CaseTexts:
        dialogue = [self.prompts.dialogue(case.dialogue)] if case.dialogue else []
        if dialogue and self.tokenize(dialogue)[0].cut:
            raise InputError(f"conversation_context is longer than {self.token_limit} tokens")
        return CaseTexts(
            [case.task, *dialogue, *(source["text"] for source in case.evidence)],
            [candidate["text"] for candidate in case.candidates],
        )

    def tokenize(self, texts: Sequence[str]) -> list[Tokens]:
        return self.tokenizer.encode(texts, self.token_limit)

    def token_rows(self, texts: Sequence[str]) -> TokenRows:
        """`tokenize`, as arrays."""
        limit = self.token_limit
        if isinstance(self.tokenizer, Vocabulary) and sum(map(len, texts)) >= _MANY_CHARACTERS:
            ids, lengths = self.tokenizer.encode_together(texts, limit)
            return TokenRows(Ragged(ids, offsets_of(np.minimum(lengths, limit))), lengths > limit)
        return TokenRows.of(self.tokenize(texts))

    def scored(self, inputs: Inputs) -> tuple[Case, Tensor]:
        """A case and its scores [1, C], with gradients and in the tool's current mode."""
        case = self.case_of(inputs)
        if not case.candidates:
            raise InputError(f"the input lacks the field {self.keys.candidates!r}")
        return case, self.rank(self._encoded([case]).batch(self.rank, [0])).scores

    def receipts(self, cases: Sequence[Case], ablation: str | None = None) -> list[Json]:
        ablation = checked_ablation(ablation)
        if not cases:
            return []
        encoded, network = self._encoded(cases), self.rank
        receipts: list[Json] = [{}] * len(cases)
        lengths, coverage = self._context_lengths_and_coverage(cases, encoded)
        with evaluating(network), torch.inference_mode():
            for group in encoded.similar_sizes(network.batch_rows):
                with among(group):
                    ranking = self._rank(encoded, group, ablation)
                columns = self._columns(ranking, [len(cases[index].candidates) for index in group])
                verdicts = self._verdicts(
                    ranking.scores.float(), summary_of(ranking), [cases[index] for index in group]
                )
                for index, verdict, *row in zip(group, verdicts, *columns, strict=True):
                    receipt = self._receipt(cases[index], lengths[index], *row)
                    receipts[index] = {"selected_id": None} | verdict | receipt | coverage[index]
        return receipts

    def _verdicts(
        self, scores: Tensor, summary: Tensor | None, cases: Sequence[Case]
    ) -> list[Json]:
        """`confidence` and `abstained`, for a classifier or a tool that was taught to abstain."""
        if not {"labels", "confidence"} & self.extras.keys():
            return [{}] * len(cases)
        first = cases[0].candidates
        if any(case.candidates is not first and case.candidates != first for case in cases):
            return [
                self._verdicts(
                    scores[row, None, : len(case.candidates)],
                    None if summary is None else summary[row, None],
                    [case],
                )[0]
                for row, case in enumerate(cases)
            ]
        judge, several = Confidence.read(self.extras), SeveralLabels.read(self.extras)
        ids, centres = cases[0].candidate_ids, self.label_centres
        if centres is not None and first != self.extras["labels"]:
            # The centres say nothing about candidates that a caller brings.
            judge, centres = Confidence(threshold=judge.threshold), None
        leads = several.leads(scores, ids) if several else None
        confidence = judge(signals_of(scores, similarities(summary, centres, scores), leads))
        verdicts: list[Json] = [
            {"confidence": value, "abstained": value < judge.threshold}
            for value in confidence.tolist()
        ]
        if several:
            order = scores.argsort(dim=1, descending=True, stable=True)
            is_chosen = several.selected(scores, ids).gather(1, order).cpu().numpy()
            for verdict, ranked, chosen in zip(
                verdicts, order.cpu().numpy(), is_chosen, strict=True
            ):
                verdict["selected_ids"] = [ids[index] for index in ranked[chosen]]
        return verdicts

    def _encoded(self, cases: Sequence[Case]) -> EncodedCases:
        return EncodedCases.of([self.texts_of(case) for case in cases], self.token_rows)

    def _rank(self, encoded: EncodedCases, group: list[int], ablation: str | None) -> Ranking:
        network = self.rank
        if network.foundation and network.reads_texts_alone and speedups.enabled():
            return encoded.rank_with_cache(network, group, self._cache, ablation)
        ranking: Ranking = network(encoded.batch(network, group), ablation)
        return ranking

    def _columns(self, ranking: Ranking, counts: list[int]) -> tuple[Any, ...]:
        scores, attention, relations = (part.float().cpu().numpy() for part in ranking)
        if not np.isfinite(scores).all():
            raise InputError("the scores are not finite: the weights are damaged or diverged")
        if min(counts) < scores.shape[1]:
            scores[np.arange(scores.shape[1]) >= np.array(counts)[:, None]] = -np.inf
        logits = torch.from_numpy(scores).double()
        probabilities = logits.sigmoid() if "several_labels" in self.extras else logits.softmax(1)
        return scores.tolist(), probabilities.tolist(), attention, relations.tolist()

    def _receipt(
        self,
        case: Case,
        context: list[int],
        scores: list[float],
        probabilities: list[float],
        attention: Any,
        relations: list[list[float]],
    ) -> Json:
        if self.gives_probabilities:
            candidates = [
                {**candidate, "predicted_score": score, "probability": probability}
                for candidate, score, probability in zip(
                    case.candidates, scores, probabilities, strict=False
                )
            ]
        else:
            candidates = [
                {**candidate, "predicted_score": score}
                for candidate, score in zip(case.candidates, scores, strict=False)
            ]
        unsourced = len(context) - len(case.evidence)
        source_ids: list[str | None] = [None] * sum(context[:unsourced])
        for source, length in zip(case.evidence, context[unsourced:], strict=True):
            source_ids += [source["source_id"]] * length
        return {
            "selected_id": candidates[scores.index(max(scores))]["id"],
            "candidates": candidates,
            "evidence": case.evidence,
            "attention": attention[:, : len(source_ids)].tolist(),
            "attention_source_ids": source_ids,
            "relations": relations,
        }

    def coverage(self, case: Case) -> Json:
        """The receipt's fields that say what was cut, and how much was unknown to the tokenizer."""
        return self._context_lengths_and_coverage([case], self._encoded([case]))[1][0]

    def _context_lengths_and_coverage(
        self, cases: Sequence[Case], encoded: EncodedCases
    ) -> tuple[list[list[int]], list[Json]]:
        (ids, is_cut), unknown_id = encoded.tokens, self.tokenizer.unknown_id
        cut = {encoded.texts[number] for number in is_cut.nonzero()[0].tolist()}
        numbers, bounds = encoded.contexts.values.tolist(), encoded.contexts.offsets.tolist()
        # Contexts are numbered first, so their tokens lead.
        offsets = ids.offsets[: max(numbers) + 2].tolist()
        values = ids.values[: offsets[-1]].tolist()
        lengths, coverage = [], []
        for case, (first, last) in zip(cases, pairwise(bounds), strict=True):
            context = [values[offsets[n] : offsets[n + 1]] for n in numbers[first:last]]
            lengths.append(list(map(len, context)))
            unknown = sum([text.count(unknown_id) for text in context])
            coverage.append(self._coverage(case, cut, unknown / max(sum(lengths[-1]), 1)))
        return lengths, coverage

    def _coverage(self, case: Case, cut: set[str], unknown_share: float) -> Json:
        truncated = {
            self.keys.task: case.task in cut,
            "source_ids": [s["source_id"] for s in case.evidence if s["text"] in cut],
            "candidate_ids": [c["id"] for c in case.candidates if c["text"] in cut] if cut else [],
        }
        return {
            "input_truncated": any(truncated.values()),
            "truncated": truncated,
            "unknown_token_share": unknown_share,
        }
