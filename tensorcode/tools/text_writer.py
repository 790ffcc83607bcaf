"""The stateless half of a Chatbot: from prompts to texts and losses."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor

from tensorcode import checks
from tensorcode.agent.turns import Turn
from tensorcode.artifacts.transformers_version import STAMP, reader_version, restamped
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.files import fingerprint
from tensorcode.limits import MAX_TOKENS
from tensorcode.networks.backbones import seq2seq
from tensorcode.networks.backbones.foundation import max_positions
from tensorcode.networks.backbones.seq2seq import OnIds
from tensorcode.networks.batches import (
    EXACT,
    Batch,
    Padding,
    Ragged,
    sorted_batches,
    to_device,
)
from tensorcode.networks.chat import MEMORY_MODES, ChatNetwork
from tensorcode.networks.layers import evaluating
from tensorcode.networks.workspace import checked_ablation
from tensorcode.text.chat_prompt import ChatPrompt, Messages, fit_prompts, seen_messages
from tensorcode.text.tokenizer import StoredTokenizer, Tokens
from tensorcode.tools.base import PretrainedModule, fill_defaults

Output = TypeVar("Output")
OnText = Callable[[str], None]

_LIMITS = {"max_input_tokens": 512, "max_target_tokens": 128, "max_new_tokens": 64, "max_turns": 16}
_WORKSPACE = {"slots": 8, "steps": 2}
_DEFAULTS: Json = _LIMITS | {
    "tokenizer_special_tokens": {},
    "workspace": _WORKSPACE,
    "memory_mode": "contextualized_evidence",
    "memory_update": "relative_rms_bounded",
}
_REQUIRED = ("foundation_config", "tokenizer_json")
CONFIG_FIELDS = (*_REQUIRED, *_DEFAULTS, "generation_config", "untied_lm_head", "foundation")
# Prompt tokens decoded together: few enough for a CPU's cache, and enough to fill a GPU.
_CPU_TOKENS, _GPU_TOKENS = 4096, 32_768
_LEAST_COST = 16  # in tokens: however short a prompt is, its reply has to be decoded


class TextWriter(PretrainedModule, ChatNetwork):
    #: The Investigator that screens its replies, if it has cognition.
    investigator: Any
    is_decoder = False

    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__(config)
        self._build()

    def _build(self) -> None:
        config = _filled(self.config)
        self.tokenizer = StoredTokenizer(
            config["tokenizer_json"], config["tokenizer_special_tokens"]
        )
        self._pad_id = self.tokenizer.pad_id
        untied = checks.boolean(config.get("untied_lm_head", False), "untied_lm_head")
        foundation = seq2seq.build(config["foundation_config"], untied_head=untied)
        self.build_layers(foundation, config["memory_mode"], **_WORKSPACE | config["workspace"])
        self._adopt_generation_settings()

    def _adopt_generation_settings(self) -> None:
        given = self.config.get("generation_config")
        if given is not None:
            seq2seq.set_generation(self.foundation, given)
        settings = seq2seq.generation_json(self.foundation)
        # A stored stamp is part of the fingerprint that saved sessions hold, so it stays.
        settings[STAMP] = (given or {}).get(STAMP, settings[STAMP])
        self.config["generation_config"] = settings

    # Between text and tensors

    def known_fingerprints(self) -> Iterator[str]:
        """This one, and those it has under other version stamps: sessions outlive upgrades."""
        yield self.fingerprint
        for stamp in (reader_version(), *self.extras.get("earlier_stamps", [])):
            yield fingerprint(restamped(self.config, stamp))

    @property
    def capabilities(self) -> Json:
        cognitive = self.investigator is not None
        return {
            "language_realization": True,
            "persistent_cognitive_state": cognitive,
            "hypothesis_generation": cognitive,
            "source_verification": cognitive,
            "abstention_policy": "authored" if cognitive else None,
        }

    def limit(self, name: str) -> int:
        """A configured token limit, lowered to what the foundation has positions for."""
        return int(min(self.config[name], max_positions(self.foundation) or MAX_TOKENS))

    @property
    def system(self) -> str | None:
        """The system message of a conversation that brings none: the one it was trained with."""
        return checks.text(self.extras["system"], "system") if "system" in self.extras else None

    def chat_prompts(
        self, conversations: Sequence[Messages], tools: Sequence[Sequence[Json]] | None = None
    ) -> list[ChatPrompt]:
        """What the model reads to write the next reply of each conversation."""
        system = [{"source_id": "system", "role": "system", "text": self.system}]
        opened = [
            [*system, *messages] if self.system and messages[0]["role"] != "system" else messages
            for messages in conversations
        ]
        return self._fitted(opened, tools or [()] * len(opened))

    def _fitted(self, conversations: Sequence[Messages], tools: Sequence[Any]) -> list[ChatPrompt]:
        limit = self.limit("max_input_tokens")
        return fit_prompts(conversations, self.tokenizer, limit, self.config["max_turns"])

    def seen_messages(self, prompt: ChatPrompt) -> list[dict[str, str]]:
        return seen_messages(prompt, self.tokenizer)

    def reply_tokens(self, replies: Sequence[str | Turn], limit: int) -> list[Tokens]:
        """What the model has to write for each reply, with the token that ends it."""
        texts = [own if isinstance(own, str) else own.text for own in replies]
        return self.tokenizer.encode(texts, limit)

    def _ids(self, texts: object, field: str) -> Ragged:
        limit = self.limit("max_input_tokens")
        return Ragged.of_ids(self.tokenizer.encode(checks.texts(texts, field), limit))

    def batch(
        self, prompts: Ragged, targets: Ragged | None = None, padding: Padding = EXACT
    ) -> Batch:
        for rows in (prompts,) if targets is None else (prompts, targets):
            if not rows.lengths.all():
                raise InputError("a text holds nothing that the tokenizer keeps")
            if max(rows.values.max(), self._pad_id) >= self.foundation.config.vocab_size:
                raise InputError("the tokenizer gives ids beyond the foundation's vocab_size")
        layout = (self._pad_id, self.tokenizer.pads_left, padding)
        batch = seq2seq.prompt_batch(prompts, *layout)
        return batch if targets is None else batch | seq2seq.target_batch(targets, *layout)

    def _checked_read(self, prompts: Ragged, ablation: str | None) -> dict[str, Tensor]:
        batch = to_device(self.batch(prompts), self.device)
        read = self.read(self.encode(batch), batch["mask"], checked_ablation(ablation))
        _require_finite(read["conditioning"])
        return read

    def texts_given(
        self, read: dict[str, Tensor], beams: int | None = None, on_ids: OnIds | None = None
    ) -> list[str]:
        memory, limit = (read["conditioning"], read["mask"]), self.limit("max_new_tokens")
        outputs = seq2seq.generate(self.foundation, *memory, limit, beams, on_ids)
        return [self.tokenizer.decode(ids) for ids in outputs]

    def generate_ids(
        self,
        prompts: Ragged,
        ablation: str | None = None,
        beams: int | None = None,
        on_ids: OnIds | None = None,
    ) -> list[list[str]]:
        """The texts for each tokenised prompt. Prompts of like length are decoded together."""
        write = partial(self.texts_given, beams=beams, on_ids=on_ids)
        return self._decoded(prompts, write, beams or 1, ablation)

    def likely_beams(self, prompts: Ragged, count: int) -> list[list[tuple[str, float]]]:
        """The same beams, each with the probability of writing just that text."""

        def write(read: dict[str, Tensor]) -> Iterable[tuple[str, float]]:
            texts = self.texts_given(read, count)
            longest = max_positions(self.foundation) or MAX_TOKENS
            ids = self.tokenizer.encode([text.strip() for text in texts], longest)
            targets = seq2seq.target_batch(Ragged.of_ids(ids), self._pad_id, False)
            losses = self.losses_given(read, to_device(targets, self.device)).total
            return zip(texts, (-losses.float()).exp().clamp(max=1).tolist(), strict=True)

        return self._decoded(prompts, write, count, None)

    def _decoded(
        self,
        prompts: Ragged,
        write: Callable[[dict[str, Tensor]], Iterable[Output]],
        count: int,
        ablation: str | None,
    ) -> list[list[Output]]:
        budget = _CPU_TOKENS if self.device.type == "cpu" else _GPU_TOKENS
        budget //= math.ceil(count / 4)  # beams add little, as a T5's share keys and values
        outputs: list[list[Output]] = [[] for _ in range(len(prompts))]
        with evaluating(self), torch.inference_mode():
            for rows in sorted_batches(prompts.lengths, budget // _LEAST_COST, budget):
                found = write(self._checked_read(prompts.take(rows), ablation))
                for row, output in zip(rows.repeat(count), found, strict=True):
                    outputs[row].append(output)
        return outputs

    # On text

    def encode_workspace(
        self, inputs: Sequence[str], *, workspace_ablation: str | None = None
    ) -> dict[str, Tensor]:
        read = self._checked_read(self._ids(inputs, "inputs"), workspace_ablation)
        return read | {"mask": read["mask"].long()}

    def generate_batch(
        self, inputs: Sequence[str], *, workspace_ablation: str | None = None
    ) -> list[str]:
        """One text for each prompt, taken as it is written.

        Args:
            inputs: The prompts.
            workspace_ablation: `"zero"` or `"bypass"` switches the workspace off for this call.
        """
        found = self.generate_ids(self._ids(inputs, "inputs"), workspace_ablation)
        return [text for (text,) in found]

    def generate_beams(self, inputs: Sequence[str], *, count: int) -> list[list[str]]:
        """The `count` best texts of a beam search for each prompt, best first."""
        beams = checks.integer(count, "count", maximum=1024)
        return self.generate_ids(self._ids(inputs, "inputs"), beams=beams)

    def loss_batch(
        self,
        inputs: Sequence[str],
        targets: Sequence[str],
        *,
        workspace_ablation: str | None = None,
    ) -> Tensor:
        """Teacher-forced cross-entropy, averaged over all target tokens.

        Args:
            inputs: The prompts.
            targets: The wanted text for each.
            workspace_ablation: `"zero"` or `"bypass"` switches the workspace off for this call.
        """
        prompts = self._ids(inputs, "inputs")
        replies = checks.texts(targets, "targets")
        wanted = Ragged.of_ids(self.reply_tokens(replies, self.limit("max_target_tokens")))
        if len(prompts) != len(wanted):
            raise InputError(f"there are {len(prompts)} inputs but {len(wanted)} targets")
        batch = to_device(self.batch(prompts, wanted), self.device)
        totals, counts = self.target_losses(batch, checked_ablation(workspace_ablation))
        return _require_finite(totals.sum() / counts.sum())

    def objective(self, inputs: Any, targets: Any) -> Tensor:
        return self.loss_batch(inputs, targets)

    def reply(self, prompt_ids: Sequence[int], on_text: OnText | None = None) -> str:
        """The text for one tokenised prompt; `on_text` is given it in pieces as it settles."""
        shown = 0

        def show(text: str) -> None:
            nonlocal shown
            if on_text and len(text) > shown:
                on_text(text[shown:])
                shown = len(text)

        on_ids = (lambda ids: show(self._settled(ids))) if on_text else None
        ((text,),) = self.generate_ids(Ragged.of([prompt_ids]), on_ids=on_ids)
        show(text)
        return text

    def _settled(self, ids: list[int]) -> str:
        """A later token can still change the last word, as with the bytes of one character."""
        return self.tokenizer.decode(ids).rpartition(" ")[0]


def _filled(config: Json) -> Json:
    checks.fields(config, "Chatbot configuration", _REQUIRED)
    fill_defaults(config, _DEFAULTS)
    for name in _LIMITS:
        checks.integer(config[name], name, maximum=MAX_TOKENS)
    checks.fields(config["workspace"], "workspace", (), _WORKSPACE)
    checks.choice(config["memory_mode"], "memory_mode", MEMORY_MODES)
    checks.choice(config["memory_update"], "memory_update", [_DEFAULTS["memory_update"]])
    return config


def _require_finite(values: Tensor) -> Tensor:
    if not values.isfinite().all():
        raise InputError("the Chatbot computed NaN or infinity; its weights are not usable")
    return values
