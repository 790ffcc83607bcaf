"""A Chatbot's stateless half on a decoder-only model, which reads through its chat template."""

from collections.abc import Sequence
from random import Random
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tensorcode import checks
from tensorcode.agent.chat_template import PLAIN_TEMPLATE
from tensorcode.agent.chat_tokenizer import ChatTokenizer
from tensorcode.agent.foundation import AUTO_CLASS, FoundationModel
from tensorcode.agent.generation import Continuation, Writer
from tensorcode.agent.sampling import Sampling
from tensorcode.agent.turns import Turn, turns_of
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.limits import MAX_TOKENS
from tensorcode.networks.backbones.foundation import Foundation, config_json
from tensorcode.networks.backbones.seq2seq import OnIds
from tensorcode.networks.batches import EXACT, Batch, LossTerms, Padding, Ragged, to_device
from tensorcode.networks.chat import decoder_batch, decoder_losses
from tensorcode.networks.layers import evaluating
from tensorcode.text.chat_prompt import ChatPrompt, Messages, shorter_and_shorter
from tensorcode.text.tokenizer import Tokens
from tensorcode.tools.base import fill_defaults
from tensorcode.tools.text_writer import TextWriter

#: The public package knows no such field, and so refuses the artifact.
ARCHITECTURE_VERSION = 2
_LIMITS = {
    "max_input_tokens": 2048,
    "max_target_tokens": 256,
    "max_new_tokens": 256,
    "max_turns": 16,
}
_WORDS = ("tokenizer_json", "tokenizer_special_tokens", "chat_template", "end_ids")
_REQUIRED = ("architecture_version", "foundation_config", *_WORDS)
DECODER_FIELDS = (*_REQUIRED, *_LIMITS, "foundation")


def pretrained_decoder(source: Foundation) -> tuple[Json, Any]:
    """The configuration for a foundation, and its model."""
    model, words = source.load_model(AUTO_CLASS), source.tokenizer_fields() | source.chat_fields()
    return words | {
        "architecture_version": ARCHITECTURE_VERSION,
        "foundation_config": config_json(model),
        "foundation": source.provenance,
        "chat_template": words["chat_template"] or PLAIN_TEMPLATE,
    }, model


class DecoderWriter(TextWriter):
    """A prompt that is given as a text is one message of the user's."""

    is_decoder = True
    tokenizer: ChatTokenizer

    def _build(self) -> None:
        config = self.config
        checks.fields(config, "Chatbot configuration", _REQUIRED)
        checks.choice(
            config["architecture_version"], "architecture_version", [ARCHITECTURE_VERSION]
        )
        fill_defaults(config, _LIMITS)
        for name in _LIMITS:
            checks.integer(config[name], name, maximum=MAX_TOKENS)
        self.tokenizer = ChatTokenizer(*(config[name] for name in _WORDS))
        self.model = FoundationModel(config["foundation_config"])

    @property
    def foundation(self) -> Any:
        return self.model.network

    def limit(self, name: str) -> int:
        """The prompt and the reply share the positions, of which a reply may take half."""
        positions = self.model.max_seq
        if name != "max_input_tokens":
            return int(min(self.config[name], positions // 2))
        reply = max(map(self.limit, ("max_target_tokens", "max_new_tokens")))
        return int(min(self.config[name], positions - reply))

    def _fitted(self, conversations: Sequence[Messages], tools: Sequence[Any]) -> list[ChatPrompt]:
        return list(map(self._fitted_one, conversations, tools))

    def _fitted_one(self, messages: Messages, tools: Sequence[Json]) -> ChatPrompt:
        limit, full_length = self.limit("max_input_tokens"), 0
        options = shorter_and_shorter(messages, self.config["max_turns"])
        if len(options) > 1 and options[-1][0]["role"] not in ("user", "system"):
            del options[-1]  # a tool's result means nothing without its call
        for option in options[:-1]:
            ids = self.tokenizer.prompt(turns_of(option), tools)
            full_length = full_length or len(ids)
            if len(ids) <= limit:
                return ChatPrompt(option, Tokens(ids, full_length))
        turns, tokens = self.tokenizer.shortened(turns_of(options[-1]), tools, limit)
        seen = [{**m, "text": turn.text} for m, turn in zip(options[-1], turns, strict=True)]
        return ChatPrompt(seen, Tokens(tokens.ids, full_length or tokens.full_length))

    def seen_messages(self, prompt: ChatPrompt) -> list[dict[str, str]]:
        return [dict(message) for message in prompt.messages]

    def reply_tokens(self, replies: Sequence[str | Turn], limit: int) -> list[Tokens]:
        turns = (Turn("assistant", own) if isinstance(own, str) else own for own in replies)
        return [Tokens(ids[:limit], len(ids)) for ids in map(self.tokenizer.reply, turns)]

    def batch(
        self,
        prompts: Ragged,
        targets: Ragged | None = None,
        padding: Padding = EXACT,
        taught: Ragged | None = None,
    ) -> Batch:
        """`taught` marks the tokens of each prompt that are learnt as well."""
        assert targets is not None
        self._require_known(prompts, targets)
        return decoder_batch(prompts, targets, taught)

    def _require_known(self, *parts: Ragged) -> None:
        if max(rows.values.max() for rows in parts) >= self.model.vocab_size:
            raise InputError("the tokenizer gives ids beyond the foundation's vocab_size")

    def target_losses(self, batch: Batch, ablation: str | None = None) -> LossTerms:
        _refuse_ablation(ablation)
        return decoder_losses(self.model, batch)

    def generate_ids(
        self,
        prompts: Ragged,
        ablation: str | None = None,
        beams: int | None = None,
        on_ids: OnIds | None = None,
    ) -> list[list[str]]:
        _refuse_ablation(ablation)
        self._require_known(prompts)
        each = [prompts[row].tolist() for row in range(len(prompts))]
        if beams and beams > 1:
            return [list(map(self._text, self._beams(ids, beams))) for ids in each]
        rows = [Continuation(ids, Random(0)) for ids in each]
        watch = on_ids and (lambda ids: bool(on_ids(ids)))
        ends, limit = self.tokenizer.end_ids, self.limit("max_new_tokens")
        Writer(self.model, ends, Sampling(), limit, watch).finish(rows)
        return [[self._text(row.ids)] for row in rows]

    def likely_beams(self, prompts: Ragged, count: int) -> list[list[tuple[str, float]]]:
        found = []
        for row, texts in enumerate(self.generate_ids(prompts, beams=count)):
            targets = Ragged.of_ids(self.reply_tokens(texts, self.model.max_seq // 2))
            batch = self.batch(prompts.take(np.full(len(texts), row)), targets)
            with evaluating(self):
                losses = self.target_losses(to_device(batch, self.device)).total
            found.append(list(zip(texts, (-losses).exp().tolist(), strict=True)))
        return found

    def _beams(self, prompt: list[int], count: int) -> list[list[int]]:
        ids, ends = torch.tensor([prompt], device=self.device), self.tokenizer.end_ids
        with evaluating(self):
            outputs = self.foundation.generate(
                ids,
                attention_mask=torch.ones_like(ids),
                num_beams=count,
                num_return_sequences=count,
                do_sample=False,
                max_new_tokens=self.limit("max_new_tokens"),
                eos_token_id=ends,
                pad_token_id=ends[0],
            )
        return [
            [id_ for id_ in row if id_ not in ends] for row in outputs[:, len(prompt) :].tolist()
        ]

    def _text(self, ids: list[int]) -> str:
        """Calls are given as `[TOOL:…]`, whatever the model's own format."""
        text, calls, _ = self.tokenizer.read(ids)
        try:
            return Turn("assistant", text, calls=calls).spelt_out
        except InputError:
            return self.tokenizer.decode(ids).strip()

    def _settled(self, ids: list[int]) -> str:
        text, calls = self.tokenizer.decode(ids).lstrip(), self.tokenizer.template.call_format
        if self.tokenizer.lead_in.startswith(text):
            return ""
        text = text.removeprefix(self.tokenizer.lead_in).lstrip()
        if calls and (begun := calls.beginning(text)) is not None:
            return text[:begun].rstrip()  # a call is rewritten once it is whole
        return text.rpartition(" ")[0].rstrip()

    def encode_workspace(self, inputs: Sequence[str], **_: Any) -> dict[str, Tensor]:
        raise InputError("a Chatbot on a decoder has no workspace")


def _refuse_ablation(ablation: str | None) -> None:
    if ablation:
        raise InputError("a Chatbot on a decoder has no workspace to ablate")
