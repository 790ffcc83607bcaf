"""The agent: read, write, call a tool, read its result, and so on to an answer."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, Self

import torch
from torch import Tensor

from tensorcode import checks
from tensorcode.agent.calls import OPENER, parse_call
from tensorcode.agent.foundation import FoundationModel
from tensorcode.agent.generation import Continuation, Writer, random_source
from tensorcode.agent.gpt import GPT_FIELDS, GPTModel
from tensorcode.agent.memory import Episode, EpisodicMemory
from tensorcode.agent.model import CausalModel
from tensorcode.agent.registry import Observation, ToolRegistry
from tensorcode.agent.settings import Settings
from tensorcode.agent.tokenizer import AgentTokenizer, CharTokenizer, FoundationTokenizer
from tensorcode.agent.transcript import Turn, encode_prompt, read_turns, with_system
from tensorcode.checks import Json
from tensorcode.files import PathLike
from tensorcode.networks.backbones.foundation import Foundation
from tensorcode.tools.base import PretrainedModule

_UNCLOSED = Observation("Error: the tool call was not closed with ]", False)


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
        """An agent on a Hugging Face causal model, from the Hub or a folder."""
        foundation = Foundation.find(repo, revision=revision)
        model = FoundationModel.load(foundation, max_seq)
        agent = cls(model, FoundationTokenizer(**foundation.tokenizer_fields()), config=config)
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
        words = checks.fields(
            words, "tokenizer", ("tokenizer_json", "tokenizer_special_tokens"), ()
        )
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
            steps.append(step := self._reply(row))
            turns.append(Turn("assistant", step["text"]))
            # Only the text just written is ever searched for a call.
            if OPENER not in step["text"]:
                response, stop = step["text"], step["stop"]
                break
            step |= self._observe(step["call"], settings.max_observation)
            turns.append(Turn("tool", step["observation"]))
        self._exchanges.append(turns)
        if response.strip():
            self.memory.store(request, response)
        receipt = {"request": request, "response": response, "stop": stop, "steps": steps}
        self.receipts.append(receipt | {"recalled": [episode._asdict() for episode in recalled]})
        return self.receipts[-1]

    def predict_batch(self, inputs: Sequence[Any]) -> list[Json]:
        """The next turn for each request or list of messages; a text model continues each text.

        No tool runs, and history and memory are neither read nor changed.
        """
        settings = Settings.read(self.config)
        rows = [
            Continuation(
                self._opening(item, f"inputs[{i}]", settings), random_source(settings.seed)
            )
            for i, item in enumerate(checks.items(inputs, "inputs"))
        ]
        self._writer(settings).finish(rows)
        return [self._reply(row) for row in rows]

    def loss(self, inputs: Any, target: str) -> Tensor:
        """The mean loss a token of writing `target`, where `predict_batch` would write."""
        prompt = self._opening(inputs, "inputs", Settings.read(self.config))
        written = [*self.tokenizer.bare(checks.text(target, "target")), self.tokenizer.end_id]
        ids = torch.tensor([(prompt + written)[-self.model.max_seq - 1 :]], device=self.device)
        weights = torch.zeros(ids.shape[1] - 1, device=self.device)
        weights[-len(written) :] = 1
        batch = {"ids": ids[:, :-1], "labels": ids[:, 1:], "weights": weights}
        return self.model.loss_terms(batch).mean()

    def _opening(self, item: Any, field: str, settings: Settings) -> list[int]:
        if settings.task == "text":
            return [*self.tokenizer.start_ids, *self.tokenizer.bare(item)]
        return encode_prompt(self.tokenizer, self._framed(read_turns(item, field), settings))

    def _writer(self, settings: Settings) -> Writer:
        decode = self.tokenizer.decode

        def ends_in_call(ids: list[int]) -> bool:
            return "]" in decode(ids[-1:]) and parse_call(decode(ids)) is not None

        return Writer(self.model, self.tokenizer, settings, settings.max_tokens, ends_in_call)

    def _recall(self, request: str, settings: Settings) -> list[Episode]:
        """Episodes that match the request and are not in the prompt's history anyway."""
        shown = {(turns[0].text, turns[-1].text) for turns in self._history(settings)}
        found = self.memory.search(request, settings.recall + len(shown))
        return [episode for episode in found if episode not in shown][: settings.recall]

    def _history(self, settings: Settings) -> list[list[Turn]]:
        return self._exchanges[max(len(self._exchanges) - settings.history, 0) :]

    def _framed(self, turns: list[Turn], settings: Settings, notes: str = "") -> list[Turn]:
        tools = self.tools.describe() if settings.describe_tools and len(self.tools) else ""
        return with_system(turns, settings.system, tools, notes)

    def _prompt(self, turns: list[Turn], recalled: list[Episode], settings: Settings) -> list[int]:
        """Old exchanges, then recalled episodes, give way until there is room to write."""
        room = self.model.max_seq - min(settings.max_tokens, self.model.max_seq // 4)
        history, episodes = self._history(settings), list(recalled)
        while True:
            notes = "\n".join(f"Earlier: {context}\nAnswer: {reply}" for context, reply in episodes)
            framed = self._framed([*chain(*history), *turns], settings, notes)
            prompt = encode_prompt(self.tokenizer, framed)
            if len(prompt) <= room or not (history or episodes):
                return prompt
            history, episodes = (history[1:], episodes) if history else ([], episodes[:-1])

    def _reply(self, row: Continuation) -> Json:
        text, unknown = self.tokenizer.decode(row.ids), self.tokenizer.unknown_id
        call = parse_call(text)
        return {
            "text": text[: call.end] if call else text,
            "call": {"name": call.name, "args": call.args} if call else None,
            "stop": row.stop,
            "tokens": len(row.ids),
            "truncated": row.forgotten > 0,
            "unknown_tokens": 0 if unknown is None else row.prompt.count(unknown),
        }

    def _observe(self, call: Json | None, limit: int) -> Json:
        text, ok = self.tools.call(**call) if call else _UNCLOSED
        return {"observation": text[:limit], "ok": ok, "observation_cut": len(text) > limit}
