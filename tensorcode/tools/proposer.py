"""What Investigator and Planner share beyond ranking: a generator that proposes candidates."""

import hashlib
import json
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

from torch import Tensor

from tensorcode import checks
from tensorcode.artifacts.transformers_version import restamped
from tensorcode.checks import Json
from tensorcode.errors import DialogueError
from tensorcode.files import PathLike, blaming, fingerprint
from tensorcode.networks.batches import Ragged
from tensorcode.text.prompts import Prompts, largest
from tensorcode.text.tokenizer import Tokens
from tensorcode.tools.loading import tool_class
from tensorcode.tools.part_config import owned
from tensorcode.tools.ranker import Inputs, Ranker
from tensorcode.tools.ranker_config import RANKER_FIELDS
from tensorcode.tools.ranking_inputs import Case, checked_case
from tensorcode.tools.text_writer import TextWriter

DEFAULT_COUNT = 3
MAX_PROPOSALS = 16
# The format nests: a generator is a whole Chatbot, and a Chatbot may own an Investigator.
_GENERATOR = "tensorcode.tools.chatbot.Chatbot"


class ProposalPrompt(NamedTuple):
    text: str
    tokens: Tokens
    excerpted: bool  # some of the evidence was left out of the text

    @property
    def truncated(self) -> bool:
        return self.excerpted or self.tokens.cut


class Proposer(Ranker):
    #: What a proposal is: "hypothesis" or "plan".
    proposes: ClassVar[str]
    default_wording: ClassVar[str]
    #: The `reason` of a receipt when nothing was generated.
    nothing_generated: ClassVar[str]

    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__(config)
        self.generator: TextWriter | None = None
        if self.config.get("generator") is not None:
            with blaming("generator"):
                self.own_generator(tool_class(_GENERATOR)(self.config["generator"]))

    def add_generator(
        self,
        repo: PathLike,
        *,
        revision: str | None = None,
        local_files_only: bool = False,
        **options: Any,
    ) -> TextWriter:
        """Own a pretrained T5 or BART from now on. `options` are its Chatbot fields."""
        generator: TextWriter = tool_class(_GENERATOR).from_foundation(
            repo, revision=revision, local_files_only=local_files_only, **options
        )
        self.own_generator(generator.to(self.device).train(self.training))
        return generator

    def own_generator(self, generator: TextWriter) -> None:
        self.generator, self.config["generator"] = generator, generator.configuration()

    def take_parts_from(self, other: Self) -> None:
        """Take over everything but the ranker, as when a new ranker joins trained parts."""
        self.config |= {k: v for k, v in other.configuration().items() if k not in RANKER_FIELDS}
        self.prompts = Prompts(other.prompts.given | self.prompts.given)
        for name, part in other.named_children():
            if part is not other.rank:
                setattr(self, name, part.train(self.training))

    @property
    def wording(self) -> Prompts:
        return Prompts({"proposal": self.default_wording} | self.prompts.given)

    def stored_configuration(self) -> Json:
        stored: Json = restamped(self.config)
        return stored

    def stored_prompts(self) -> dict[str, str]:
        if self.generator is None:
            return super().stored_prompts()
        return self.wording.with_defaults("dialogue", "source")

    def after_load(self) -> None:
        super().after_load()
        if self.generator is not None and "proposal" not in self.prompts.given:
            warnings.warn(
                "This artifact does not record the prompts that its generator was trained on, so "
                "ours are used. If you know them, pass from_pretrained(..., prompts=...).",
                stacklevel=1,
            )

    def propose(self, inputs: Inputs, *, count: int = DEFAULT_COUNT) -> list[Json]:
        """Up to `count` distinct candidates, with where they came from.

        Args:
            inputs: The task and its `evidence`.
            count: How many candidates to propose.
        """
        return self.proposals([self.bare_case(inputs)], count)[0]

    def bare_case(self, inputs: Inputs) -> Case:
        return checked_case(inputs, self.keys, needs_candidates=False)

    def proposals(self, cases: Sequence[Case], count: int) -> list[list[Json]]:
        if not cases:
            return []
        generator = owned(self.generator, "generator")
        count = self.checked_count(count)
        prompts = [self.proposal_prompt(case) for case in cases]
        origin = self.proposal_origin(generator)
        found = self.generated(generator, [prompt.tokens.ids for prompt in prompts], count)
        return [
            [self._record(beam, case, prompt) | checks.plain(origin) for beam in _distinct(beams)]
            for beams, case, prompt in zip(found, cases, prompts, strict=True)
        ]

    def checked_count(self, count: object) -> int:
        return checks.integer(count, "count", 1, self.config.get("max_proposals", MAX_PROPOSALS))

    def generated(
        self, generator: TextWriter, prompts: list[list[int]], count: int
    ) -> list[list[Json]]:
        """For each prompt, the `text` of each beam."""
        found = generator.generate_ids(Ragged.of(prompts), beams=count)
        return [[{"text": text} for text in texts] for texts in found]

    def proposal_prompt(self, case: Case) -> ProposalPrompt:
        generator, wording = owned(self.generator, "generator"), self.wording

        def prompt(evidence: list[Json]) -> ProposalPrompt:
            sources = [{"source_id": s["source_id"], "text": s["text"]} for s in evidence]
            inputs = {self.keys.task: case.task, "evidence": sources}
            text = wording.render(
                "proposal",
                dialogue=wording.dialogue(case.dialogue),
                task=case.task,
                evidence=wording.evidence(sources),
                inputs_json=json.dumps(inputs, ensure_ascii=False),
            )
            (tokens,) = generator.tokenizer.encode([text], generator.limit("max_input_tokens"))
            return ProposalPrompt(text, tokens, evidence != case.evidence)

        whole = prompt(case.evidence)
        if whole.tokens.cut:
            whole = prompt(self.fitting_evidence(case, lambda part: not prompt(part).tokens.cut))
        if whole.tokens.cut and case.dialogue:
            raise DialogueError("with conversation_context, the generator's prompt is too long")
        return whole

    def fitting_evidence(self, case: Case, fits: Callable[[list[Json]], bool]) -> list[Json]:
        """What to show the generator when the evidence is too long for its prompt."""
        if self.wording.given["proposal"] != self.default_wording:
            return case.evidence
        # Our wording ends with the task, which cutting the prompt would lose.
        longest = max((len(source["text"]) for source in case.evidence), default=0)

        def beginnings(size: int) -> list[Json]:
            return [source | {"text": source["text"][:size]} for source in case.evidence]

        return beginnings(largest(longest, lambda size: fits(beginnings(size))))

    def _record(self, beam: Json, case: Case, prompt: ProposalPrompt) -> Json:
        digest = hashlib.sha256(f"{prompt.text}\n{beam['text']}".encode()).hexdigest()
        return {
            "id": f"{self.proposes}-{digest[:20]}",
            **beam,
            "source_ids": [source["source_id"] for source in case.evidence],
            "input_truncated": prompt.truncated,
        }

    def proposal_origin(self, generator: TextWriter) -> Json:
        version, identity = self.config.get("proposal_template_version", 1), generator.fingerprint
        maker = {"generator": identity, "proposal_template_version": version}
        return {
            "origin": "generated",
            "epistemic_status": self.proposes,
            "source_reference_kind": "generation_context",
            "proposal_template_version": version,
            "generated_by": fingerprint(maker | {"task_key": self.keys.task}),
            "generator_identity_kind": "configuration_and_prompt_template_fingerprint",
            "generator_configuration_fingerprint": identity,
            "generator_foundation": generator.config.get("foundation"),
        }

    def without_candidates(self, inputs: Inputs) -> Json:
        if self.generator is None:
            return super().without_candidates(inputs)
        return self.rank_proposed([self.bare_case(inputs)], DEFAULT_COUNT)[0]

    def rank_proposed(self, cases: Sequence[Case], count: int) -> list[Json]:
        """Receipts for cases that get generated candidates wherever they name none."""
        proposed = iter(self.proposals([case for case in cases if not case.candidates], count))
        filled = [replace(case, candidates=case.candidates or next(proposed)) for case in cases]
        ranked = iter(self.receipts([case for case in filled if case.candidates]))
        return [next(ranked) if case.candidates else self._abstention(case) for case in filled]

    def _abstention(self, case: Case) -> Json:
        nothing: Json = {"selected_id": None, "candidates": [], "evidence": case.evidence}
        return nothing | {"abstained": True, "reason": self.nothing_generated}

    def proposal_loss(self, inputs: Inputs, targets: str | Sequence[str]) -> Tensor:
        """The generator's loss on one wanted text, or on several."""
        wanted = checks.texts([targets] if isinstance(targets, str) else targets, "targets")
        prompt = self.proposal_prompt(self.bare_case(inputs)).text
        return owned(self.generator, "generator").loss_batch([prompt] * len(wanted), wanted)

    def losses(self) -> dict[str, Callable[[Any, Any], Tensor]]:
        """By the `mode` that names them."""
        return {"rank": super().objective, "proposal": self.proposal_loss}

    def objective(self, inputs: Any, targets: Any) -> Tensor:
        """`loss`, or the loss that `{mode, inputs}` names."""
        if not isinstance(inputs, Mapping) or set(inputs) != {"mode", "inputs"}:
            return super().objective(inputs, targets)
        losses = self.losses()
        return losses[checks.choice(inputs["mode"], "mode", losses)](inputs["inputs"], targets)


def _distinct(beams: list[Json]) -> list[Json]:
    kept: dict[str, Json] = {}
    for beam in beams:
        if words := " ".join(beam["text"].casefold().split()):
            kept.setdefault(words, beam | {"text": beam["text"].strip()})
    return list(kept.values())
