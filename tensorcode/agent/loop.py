"""The agent: read, write, call a tool, read its result, and so on to an answer."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, Self

import torch
from torch import Tensor

from tensorcode import checks
from tensorcode.agent.call_format import Called
from tensorcode.agent.calls import OPENER, format_call, parse_call
from tensorcode.agent.foundation import FoundationModel
from tensorcode.agent.generation import Continuation, Writer, random_source, require_fit
from tensorcode.agent.gpt import GPT_FIELDS, GPTModel
from tensorcode.agent.memory import Episode, EpisodicMemory
from tensorcode.agent.model import CausalModel
from tensorcode.agent.registry import Observation, ToolRegistry
from tensorcode.agent.settings import Settings
from tensorcode.agent.tokenizer import AgentTokenizer, CharTokenizer, FoundationTokenizer
from tensorcode.agent.transcript import encode_prompt
from tensorcode.agent.turns import Turn, in_protocol, one_call_a_turn, read_turns, with_system
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.files import PathLike
from tensorcode.networks.backbones.foundation import Foundation
from tensorcode.tools.base import PretrainedModule

_UNCLOSED = Observation("Error: the tool call was not closed with ]", False)
_UNREADABLE = Observation("Error: the tool call could not be read", False)


class Agent(PretrainedModule):
    """An artifact holds model, tokenizer and configuration; never tools, memory or history."""

    def __init__(
        self,
        model: CausalModel,
        tokenizer: AgentTokenizer,
        tools: ToolRegistry | None = None,
        memory: EpisodicMemory | None = None,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(config or {})
        self.configure()
        self.model, self.tokenizer = model, tokenizer
        self.tools = ToolRegistry() if tools is None else tools
        self.memory = EpisodicMemory() if memory is None else memory
        self.reset()

    @classmethod
    def identity(cls) -> str:
        return "tensorcode.agent.Agent"

    @classmethod
    def from_foundation(
        cls,
        repo: PathLike,
        *,
        revision: str | None = None,
        max_seq: int | None = None,
        config: Mapping[str, Any] | None = None,
    ) -> Self:
        """An agent on a Hugging Face causal model, from the Hub or a folder.

        Args:
            repo: The model's Hub id or folder.
            revision: A branch, tag or commit on the Hub.
            max_seq: The most tokens that it reads at once.
            config: The agent's settings.
        """
        foundation = Foundation.find(repo, revision=revision)
        model = FoundationModel.load(foundation, max_seq)
        words = foundation.tokenizer_fields() | foundation.chat_fields()
        agent = cls(model, FoundationTokenizer(**words), config=config)
        agent.extras["foundation"] = foundation.provenance
        return agent

    @classmethod
    def from_stored(cls, config: Json, assets: Mapping[str, bytes]) -> Self:
        settings = checks.fields(config, "config", ("model", "tokenizer"))
        model, words = checks.fields(settings.pop("model"), "model"), settings.pop("tokenizer")
        if "foundation_config" not in model:
            characters = checks.fields(words, "tokenizer", ["characters"])["characters"]
            gpt = GPTModel(**checks.fields(model, "model", GPT_FIELDS, ()))
            return cls(gpt, CharTokenizer(characters), config=settings)
        model = checks.fields(model, "model", ("foundation_config", "max_seq"), ())
        required = ("tokenizer_json", "tokenizer_special_tokens")
        words = checks.fields(words, "tokenizer", required, ("chat_template", "end_ids"))
        return cls(FoundationModel(**model), FoundationTokenizer(**words), config=settings)

    def stored_configuration(self) -> Json:
        parts = {"model": self.model.configuration(), "tokenizer": self.tokenizer.configuration()}
        return Settings.read(self.config).as_json() | parts

    def configure(self, **settings: Any) -> None:
        """Change settings, such as `max_turns` or `strategy`."""
        self.config = Settings.read(self.config | checks.plain(settings)).as_json()

    def reset(self) -> None:
        """Start a new conversation. The episodic memory stays."""
        self.receipts: list[Json] = []
        self._exchanges: list[list[Turn]] = []

    def run(self, request: str) -> str:
        """The answer to a request. `receipts[-1]` says how it came about."""
        return str(self(request)["response"])

    def forward(self, request: str) -> Json:
        """Like `run`, but returns the receipt."""
        settings = Settings.read(self.config)
        turns = [Turn("user", checks.text(request, "request"))]
        recalled = self._recall(request, settings)
        writer, source = self._writer(settings), random_source(settings.seed)
        steps: list[Json] = []
        response, stop = "", "max_turns"
        for _ in range(settings.max_turns):
            row = Continuation(self._prompt(turns, recalled, settings), source)
            writer.finish([row])
            # Only the text just written is ever searched for a call.
            step, turn, calls = self._read(row)
            turns.append(turn)
            if not calls:
                steps.append(step)
                response, stop = step["text"], step["stop"]
                break
            for call in calls:
                steps.append(step | {"call": call} | self._observe(call, settings.max_observation))
                turns.append(Turn("tool", steps[-1]["observation"]))
                step = step | {"text": "", "tokens": 0}
        self._exchanges.append(turns)
        if response.strip():
            self.memory.store(request, response)
        receipt = {"request": request, "response": response, "stop": stop, "steps": steps}
        self.receipts.append(receipt | {"recalled": [episode._asdict() for episode in recalled]})
        return self.receipts[-1]

    def predict_batch(self, inputs: Sequence[Any]) -> list[Json]:
        """The next turn for each request, list of messages, or `{messages, tools}`.

        A text model continues each text.
        No tool runs, and history and memory are neither read nor changed.

        Args:
            inputs: A list of those.
        """
        settings = Settings.read(self.config)
        rows = [
            Continuation(
                self._opening(item, f"inputs[{i}]", settings), random_source(settings.seed)
            )
            for i, item in enumerate(checks.items(inputs, "inputs"))
        ]
        self._writer(settings).finish(rows)
        return [self._read(row)[0] for row in rows]

    def loss(self, inputs: Any, target: str) -> Tensor:
        """The mean loss a token of writing `target`, where `predict_batch` would write.

        Args:
            inputs: One item of `predict_batch`.
            target: The wanted text.
        """
        prompt = self._opening(inputs, "inputs", Settings.read(self.config))
        written = [*self.tokenizer.bare(checks.text(target, "target")), self.tokenizer.end_id]
        if self.tokenizer.chat and self.config["task"] == "conversation":
            written = self.tokenizer.chat.reply(Turn("assistant", target))
        ids = torch.tensor([(prompt + written)[-self.model.max_seq - 1 :]], device=self.device)
        weights = torch.zeros(ids.shape[1] - 1, device=self.device)
        weights[-len(written) :] = 1
        batch = {"ids": ids[:, :-1], "labels": ids[:, 1:], "weights": weights}
        return self.model.loss_terms(batch).mean()

    def _opening(self, item: Any, field: str, settings: Settings) -> list[int]:
        if settings.task == "text":
            return [*self.tokenizer.start_ids, *self.tokenizer.bare(item)]
        tools = None
        if isinstance(item, Mapping):
            given = checks.fields(item, field, ["messages"], ["tools"])
            listed = checks.items(given.get("tools", []), f"{field}.tools")
            tools = [checks.fields(tool, f"a tool in {field}", ["name"]) for tool in listed]
            item = given["messages"]
        return self._encoded(read_turns(item, field), settings, tools or None)

    def _encoded(
        self, turns: list[Turn], settings: Settings, tools: list[Json] | None, notes: str = ""
    ) -> list[int]:
        """A conversation's own system message and tools take the place of the agent's."""
        if turns[0].role != "system":
            turns = with_system(turns, settings.system)
        tools = (tools or [tool.as_json() for tool in self.tools]) * settings.describe_tools
        if not self._has_own_format:
            turns, tools = in_protocol(one_call_a_turn(turns), tools), []
        return encode_prompt(self.tokenizer, with_system(turns, notes), tools)

    @property
    def _has_own_format(self) -> bool:
        return bool(self.tokenizer.chat and self.tokenizer.chat.template.call_format)

    def _writer(self, settings: Settings) -> Writer:
        require_fit(self.model, self.tokenizer)
        decode = self.tokenizer.decode

        def ends_in_call(ids: list[int]) -> bool:
            return "]" in decode(ids[-1:]) and parse_call(decode(ids)) is not None

        watch = None if self._has_own_format else ends_in_call
        return Writer(self.model, self.tokenizer.end_ids, settings, settings.max_tokens, watch)

    def _recall(self, request: str, settings: Settings) -> list[Episode]:
        """Episodes that match the request and are not in the prompt's history anyway."""
        shown = {(turns[0].text, turns[-1].text) for turns in self._history(settings)}
        found = self.memory.search(request, settings.recall + len(shown))
        return [episode for episode in found if episode not in shown][: settings.recall]

    def _history(self, settings: Settings) -> list[list[Turn]]:
        return self._exchanges[max(len(self._exchanges) - settings.history, 0) :]

    def _prompt(self, turns: list[Turn], recalled: list[Episode], settings: Settings) -> list[int]:
        """Old exchanges, then recalled episodes, give way until there is room to write."""
        room = self.model.max_seq - min(settings.max_tokens, self.model.max_seq // 4)
        history, episodes = self._history(settings), list(recalled)
        while True:
            notes = "\n".join(f"Earlier: {context}\nAnswer: {reply}" for context, reply in episodes)
            prompt = self._encoded([*chain(*history), *turns], settings, None, notes)
            if len(prompt) <= room or not (history or episodes):
                return prompt
            history, episodes = (history[1:], episodes) if history else ([], episodes[:-1])

    def _read(self, row: Continuation) -> tuple[Json, Turn, list[Json | None]]:
        """The step, the turn, and its calls, of which one that cannot be read is None."""
        chat = self.tokenizer.chat if self.config["task"] == "conversation" else None
        own = chat.read(row.ids) if chat else Called(self.tokenizer.decode(row.ids), [])
        calls: list[Json | None] = [None] * own.broken
        turn = Turn("assistant", own.text, calls=own.calls)
        if not (own.calls or own.broken):
            if call := parse_call(own.text):
                turn = turn._replace(text=own.text[: call.end])
            calls = [_as_step(turn.text)] * (OPENER in turn.text)
        elif own.calls:
            try:
                calls = [_as_step(format_call(**call)) for call in own.calls]
            except InputError:  # a name that no registered tool or argument can have
                calls, turn = [None], Turn("assistant", self.tokenizer.decode(row.ids))
        unknown = self.tokenizer.unknown_id
        step = {
            "text": turn.spelt_out,
            "call": calls[0] if calls else None,
            "stop": "call" if turn.calls else row.stop,
            "tokens": len(row.ids),
            "truncated": row.forgotten > 0,
            "unknown_tokens": 0 if unknown is None else row.prompt.count(unknown),
        }
        return step, turn, calls

    def _observe(self, call: Json | None, limit: int) -> Json:
        unread = _UNREADABLE if self._has_own_format else _UNCLOSED
        text, ok = self.tools.call(**call) if call else unread
        return {"observation": text[:limit], "ok": ok, "observation_cut": len(text) > limit}


def _as_step(text: str) -> Json | None:
    call = parse_call(text)
    return {"name": call.name, "args": call.args} if call else None
