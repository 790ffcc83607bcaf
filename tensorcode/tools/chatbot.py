"""A model that holds conversations, and with cognition answers from evidence or abstains."""

from collections.abc import Mapping, Sequence
from typing import Any, Self, cast

from tensorcode import checks
from tensorcode.artifacts.transformers_version import STAMP, restamped
from tensorcode.checks import Json
from tensorcode.files import PathLike
from tensorcode.networks.backbones import seq2seq
from tensorcode.networks.backbones.foundation import Foundation, config_json
from tensorcode.text.prompts import Prompts
from tensorcode.tools.base import refuse_context
from tensorcode.tools.chat_session import ChatSession
from tensorcode.tools.cognition.chat import (
    PROMPTS,
    CognitiveChatSession,
    answer_batch,
    bootstrap_options,
    checked_cognition,
)
from tensorcode.tools.decoder_writer import DECODER_FIELDS, DecoderWriter, pretrained_decoder
from tensorcode.tools.investigator import Investigator
from tensorcode.tools.part_config import owned
from tensorcode.tools.text_writer import CONFIG_FIELDS, TextWriter


class Chatbot(TextWriter):
    """Writes replies in a conversation; with cognition, from evidence that it cites."""

    config_fields = (*CONFIG_FIELDS, "cognition")

    def __new__(cls, config: object = None, *_: Any, **__: Any) -> Self:
        """The configuration decides between an encoder-decoder and a decoder."""
        is_decoder = isinstance(config, Mapping) and "architecture_version" in config
        return cast(Self, super().__new__(DecoderChatbot if is_decoder and cls is Chatbot else cls))

    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__(config)
        self.investigator = None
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
        """A decoder as it is, or a T5 or BART with a fresh workspace.

        Args:
            repo: The model's Hub id or folder.
            revision: A branch, tag or commit on the Hub.
            local_files_only: Use only the Hub's local cache.
            prompts: Wording by name, in place of the default or the stored one.
            options: Configuration fields, such as `max_new_tokens`.
        """
        source = Foundation.find(repo, revision=revision, local_files_only=local_files_only)
        if not source.is_encoder_decoder:
            config, model = pretrained_decoder(source)
            decoder = DecoderChatbot(config | options)
            decoder.model.take_weights(model, source.repository)
            decoder.prompts = Prompts(prompts)
            return cast(Self, decoder)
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
        stamp = self.config.get("generation_config", {}).get(STAMP)
        _ = self.system
        if isinstance(stamp, str) and stamp not in stamps:
            self.extras["earlier_stamps"] = [*stamps, stamp]
        if tool := self.investigator:
            extras = checks.fields(self.extras.get("investigator", {}), "extras.investigator")
            tool.prompts, tool.extras = self.prompts, extras
            self.extras["investigator"] = extras
            tool.after_load()

    def new_session(self, *, system: str | None = None) -> ChatSession:
        """A conversation that is independent of all others.

        Args:
            system: A system message, in place of any stored one.
        """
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
        """Reply in the tool's own conversation.

        Args:
            value: The message; with cognition, also `{question, evidence}`.
            context: Must be empty.
        """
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


class DecoderChatbot(DecoderWriter, Chatbot):
    """What `Chatbot` builds for a decoder-only foundation."""

    config_fields = (*DECODER_FIELDS, "cognition")

    @classmethod
    def identity(cls) -> str:
        return Chatbot.identity()
