"""A sequence-to-sequence model whose decoder reads through a workspace."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from tensorcode import checks
from tensorcode.artifacts.stamps import STAMP, reader_version, restamped
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.files import PathLike, fingerprint
from tensorcode.limits import MAX_TOKENS
from tensorcode.networks import seq2seq
from tensorcode.networks.batches import EXACT, Array, Batch, Padding, Ragged, to_device
from tensorcode.networks.chat import MEMORY_MODES, ChatNetwork
from tensorcode.networks.foundation import Foundation, config_json, max_positions
from tensorcode.networks.layers import evaluating
from tensorcode.networks.seq2seq import OnIds
from tensorcode.networks.workspace import checked_ablation
from tensorcode.text.chat_prompt import ChatPrompt, Messages, fit_prompts
from tensorcode.text.prompts import Prompts
from tensorcode.text.tokenizer import StoredTokenizer
from tensorcode.tools.base import PretrainedModule, refuse_context
from tensorcode.tools.chat_session import ChatSession, OnText
from tensorcode.tools.cognition.chat import (
    PROMPTS,
    CognitiveChatSession,
    answer_batch,
    bootstrap_options,
    checked_cognition,
)
from tensorcode.tools.investigator import Investigator
from tensorcode.tools.part_config import owned
from tensorcode.tools.ranker_config import fill_defaults

Output = TypeVar("Output")

_LIMITS = {"max_input_tokens": 512, "max_target_tokens": 128, "max_new_tokens": 64, "max_turns": 16}
_WORKSPACE = {"slots": 8, "steps": 2}
_DEFAULTS: Json = _LIMITS | {
    "tokenizer_special_tokens": {},
    "workspace": _WORKSPACE,
    "memory_mode": "contextualized_evidence",
    "memory_update": "relative_rms_bounded",
}
_REQUIRED = ("foundation_config", "tokenizer_json")
# Prompt tokens decoded together: few enough for a CPU's cache, and enough to fill a GPU.
_CPU_TOKENS, _GPU_TOKENS = 4096, 32_768


class Chatbot(PretrainedModule, ChatNetwork):
    config_fields = (
        *_REQUIRED,
        *_DEFAULTS,
        *("generation_config", "untied_lm_head", "foundation", "cognition"),
    )

    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__(config)
        config = _filled(self.config)
        self.tokenizer = StoredTokenizer(
            config["tokenizer_json"], config["tokenizer_special_tokens"]
        )
        self._pad_id = self.tokenizer.pad_id
        untied = checks.boolean(config.get("untied_lm_head", False), "untied_lm_head")
        foundation = seq2seq.build(config["foundation_config"], untied_head=untied)
        self.build_layers(foundation, config["memory_mode"], **_WORKSPACE | config["workspace"])
        self._adopt_generation_settings()
        self.investigator: Any = None
        if config.get("cognition") is not None:
            self.add_cognition(None, config["cognition"])
        self._session = self.new_session()

    def add_cognition(self, investigator: Investigator | None, settings: Json) -> None:
        """Screen every reply from now on. `settings` are the fields of `cognition`."""
        self.config["cognition"], self.investigator = checked_cognition(settings, investigator)
        self.extras["investigator"] = self.investigator.extras
        self.prompts = Prompts(self.investigator.prompts.given | self.prompts.given)
        self.investigator.prompts = self.prompts
        self._session = self.new_session()

    def _adopt_generation_settings(self) -> None:
        given = self.config.get("generation_config")
        if given is not None:
            seq2seq.set_generation(self.foundation, given)
        settings = seq2seq.generation_json(self.foundation)
        # A stored stamp is part of the fingerprint that saved sessions hold, so it stays.
        settings[STAMP] = (given or {}).get(STAMP, settings[STAMP])
        self.config["generation_config"] = settings

    @classmethod
    def from_foundation(
        cls,
        repo: PathLike,
        *,
        revision: str | None = None,
        local_files_only: bool = False,
        prompts: Mapping[str, str] | None = None,
        **options: Any,
    ) -> Self:
        """A pretrained T5 or BART with a fresh workspace. `options` are configuration fields."""
        source = Foundation.find(repo, revision=revision, local_files_only=local_files_only)
        model = source.load_model(seq2seq.AUTO_CLASS)
        config = source.tokenizer_fields() | {
            "foundation_config": config_json(model),
            "generation_config": seq2seq.generation_json(model),
            "untied_lm_head": seq2seq.has_untied_head(model),
            "foundation": source.provenance | {"workspace_initialization": "random"},
        }
        bot = cls(config | options)
        bot.foundation.load_state_dict(model.state_dict())
        bot.prompts = Prompts(prompts)
        return bot

    @classmethod
    def from_cognitive_foundations(
        cls,
        language_repo: PathLike,
        encoder_repo: PathLike,
        generator_repo: PathLike,
        verifier_repo: PathLike,
        *,
        language_revision: str | None = None,
        investigator_options: Mapping[str, Any] | None = None,
        cognitive_policy: Mapping[str, float] | None = None,
        local_files_only: bool = False,
        **options: Any,
    ) -> Self:
        """A Chatbot that answers from evidence or abstains.

        `options` are configuration fields, fields of `cognition` such as `memory`, and the
        `verifier_labels`, revisions and `screening` of `Investigator.from_foundations`.
        """
        settings, parts = bootstrap_options(options, cognitive_policy)
        parts |= {"local_files_only": local_files_only, **(investigator_options or {})}
        bot = cls.from_foundation(
            language_repo, revision=language_revision, local_files_only=local_files_only, **options
        )
        tool = Investigator.from_foundations(encoder_repo, generator_repo, verifier_repo, **parts)
        limit = tool.new_cognitive_session().state.max_records
        bot.add_cognition(tool, {"max_records": limit} | settings)
        return bot

    def stored_prompts(self) -> dict[str, str]:
        if self.investigator is None:
            return super().stored_prompts()
        return dict(self.investigator.stored_prompts() | self.prompts.with_defaults(*PROMPTS))

    def stored_configuration(self) -> Json:
        stored: Json = restamped(self.config)
        return stored

    def after_load(self) -> None:
        stamps = checks.texts(self.extras.get("earlier_stamps", []), "earlier_stamps", 0)
        stamp = self.config["generation_config"][STAMP]
        if isinstance(stamp, str) and stamp not in stamps:
            self.extras["earlier_stamps"] = [*stamps, stamp]
        if tool := self.investigator:
            extras = checks.fields(self.extras.get("investigator", {}), "extras.investigator")
            tool.prompts, tool.extras = self.prompts, extras
            self.extras["investigator"] = extras
            tool.after_load()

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

    # Between text and tensors

    def limit(self, name: str) -> int:
        """A configured token limit, lowered to what the foundation has positions for."""
        return int(min(self.config[name], max_positions(self.foundation) or MAX_TOKENS))

    def chat_prompts(self, conversations: Sequence[Messages]) -> list[ChatPrompt]:
        """What the model reads to write the next reply of each conversation."""
        limit = self.limit("max_input_tokens")
        return fit_prompts(conversations, self.tokenizer, limit, self.config["max_turns"])

    def _ids(self, texts: object, field: str, limit: str = "max_input_tokens") -> Ragged:
        encoded = self.tokenizer.encode(checks.texts(texts, field), self.limit(limit))
        return Ragged.of([tokens.ids for tokens in encoded])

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
            ids = self.tokenizer.encode(
                [t.strip() for t in texts], self.limit("max_new_tokens") + 2
            )
            targets = seq2seq.target_batch(Ragged.of([t.ids for t in ids]), self._pad_id, False)
            each = {key: read[key].repeat_interleave(count, 0) for key in ("conditioning", "mask")}
            losses = self.losses_given(each, to_device(targets, self.device)).total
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
        outputs: list[list[Output]] = [[] for _ in range(len(prompts))]
        with evaluating(self), torch.inference_mode():
            for rows in _similar_lengths(prompts.lengths, budget // count):
                found = write(self._checked_read(prompts.take(rows), ablation))
                for row, output in zip(rows.repeat(count), found, strict=True):
                    outputs[row].append(output)
        return outputs

    # Stateless calls

    def encode_workspace(
        self, inputs: Sequence[str], *, workspace_ablation: str | None = None
    ) -> dict[str, Tensor]:
        read = self._checked_read(self._ids(inputs, "inputs"), workspace_ablation)
        return read | {"mask": read["mask"].long()}

    def generate_batch(
        self, inputs: Sequence[str], *, workspace_ablation: str | None = None
    ) -> list[str]:
        """One text for each prompt, taken as it is written."""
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
        """Teacher-forced cross-entropy, averaged over all target tokens."""
        prompts = self._ids(inputs, "inputs")
        wanted = self._ids(targets, "targets", "max_target_tokens")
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

        def show_whole_words(ids: list[int]) -> None:
            # A later token can still change the last word, as with the bytes of one character.
            show(self.tokenizer.decode(ids).rpartition(" ")[0])

        on_ids = show_whole_words if on_text else None
        ((text,),) = self.generate_ids(Ragged.of([prompt_ids]), on_ids=on_ids)
        show(text)
        return text

    # Sessions

    def new_session(self, *, system: str | None = None) -> ChatSession:
        return (CognitiveChatSession if self.investigator else ChatSession)(self, system)

    @property
    def session(self) -> ChatSession:
        """The one that calling the Chatbot goes on with."""
        return self._session

    def answer_batch(self, inputs: Sequence[Any]) -> list[Json]:
        """With cognition, the `last_result` that each input would get in a new session."""
        owned(self.investigator, "cognition")
        return answer_batch(self, checks.items(inputs, "inputs"))

    def forward(self, value: Any, *, context: object = None) -> str:
        refuse_context(context)
        return self._session(value)

    @property
    def history(self) -> tuple[Json, ...]:
        return self._session.history

    @property
    def last_result(self) -> Json | None:
        return self._session.last_result

    @property
    def cognitive_state(self) -> Any:
        return getattr(self._session, "cognitive_state", None)

    def reset_session(self) -> None:
        self._session.reset()

    def new_episode(self) -> Any:
        return self._session.new_episode()

    def rebuild_memory(self) -> Any:
        return self._session.rebuild_memory()

    def save_session(self, path: PathLike) -> None:
        self._session.save(path)

    def load_session(self, path: PathLike) -> Self:
        self._session.load(path)
        return self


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


def _similar_lengths(lengths: Array, budget: int) -> Iterator[Array]:
    """Groups of rows, each within `budget` tokens once padded."""
    order = np.argsort(-lengths, kind="stable")
    while len(order):
        rows, order = np.split(order, [max(budget // max(lengths[order[0]], 16), 1)])
        yield rows
