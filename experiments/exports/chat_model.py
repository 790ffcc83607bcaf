"""A Chatbot or an agent on a decoder, as a transformers model that has all it needs to chat."""

import json
from collections.abc import Sequence
from pathlib import Path
from random import Random
from typing import Any

import torch

from tensorcode.agent import Agent
from tensorcode.agent.chat_template import messages_of
from tensorcode.agent.foundation import FoundationModel
from tensorcode.agent.generation import Continuation, Writer
from tensorcode.agent.sampling import Sampling
from tensorcode.agent.settings import Settings
from tensorcode.agent.turns import Turn, turns_of, with_system
from tensorcode.artifacts.manifest import WEIGHTS
from tensorcode.artifacts.weights import save_weights
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.files import write_json
from tensorcode.lightning.chatbot.prediction import asked
from tensorcode.lightning.contract import Evaluation, Example
from tensorcode.networks.backbones.foundation import config_json

from .adapter import write_adapter
from .settings import ExportSettings
from .target import TOLERANCE, Target, mismatch, replaced
from .tokenizer_files import write_for_transformers

_REPLIES, _TOKENS = 8, 64  # how many are written by both, and how far
_ADD_SYSTEM = """{%- if messages[0]['role'] != 'system' -%}
{%- set messages = [{'role': 'system', 'content': SYSTEM}] + messages -%}
{%- endif -%}"""
# What `ChatTemplate` does for a template that has no system turn.
_FOLD_SYSTEM = """{%- if messages[0]['role'] == 'system' -%}
{%- set asks = messages | length > 1 and messages[1]['role'] == 'user' -%}
{%- set text = messages[0]['content'] + ('\\n\\n' + messages[1]['content'] if asks else '') -%}
{%- set messages = [{'role': 'user', 'content': text}] + messages[2 if asks else 1:] -%}
{%- endif -%}"""


def target(module: Any, settings: ExportSettings) -> Target:
    tool = module.tool
    if reason := (_agent_refusal if isinstance(tool, Agent) else _chatbot_refusal)(tool):
        raise InputError(f"transformers cannot hold this {type(tool).__name__}: {reason}")
    return ChatModel(module, settings)


def _chatbot_refusal(bot: Any) -> str | None:
    if bot.is_decoder:
        return None
    return (
        "its workspace stands between the encoder and the decoder, and the plain model would "
        "give other replies. Tune a decoder, such as HuggingFaceTB/SmolLM2-135M-Instruct"
    )


def _agent_refusal(agent: Agent) -> str | None:
    if not isinstance(agent.model, FoundationModel):
        return "it is this package's own GPT. Tune a foundation instead"
    if agent.config["task"] == "text":
        return "it continues plain text, and only chat models are exported"
    if not (agent.tokenizer.chat and agent.tokenizer.chat.template.call_format):
        return (
            "its foundation has no chat template for tool calls, so its tools are described and "
            "read by this package. Tune a model that has one, or use tool=chatbot for plain chat"
        )
    return None if agent.config["describe_tools"] else "it was trained not to be shown its tools"


class ChatModel(Target):
    runner, title, needs = "transformers_chat", "chat model", "transformers torch"
    words: Any  # a `ChatTokenizer`

    def __init__(self, module: Any, settings: ExportSettings) -> None:
        super().__init__(module)
        tool, self.settings, self.model = self.tool, settings, module.tool.model
        if isinstance(tool, Agent):
            own = Settings.read(tool.config)
            self.words, self.fields = tool.tokenizer.chat, tool.tokenizer.configuration()
            self.system, self.longest, self.sampling = own.system, own.max_tokens, own
            self.ends, self.origin = tool.tokenizer.end_ids, tool.extras.get("foundation", {})
        else:
            self.words, self.fields, self.ends = tool.tokenizer, tool.config, tool.tokenizer.end_ids
            self.system, self.longest = tool.system or "", tool.limit("max_new_tokens")
            self.sampling, self.origin = Settings(), tool.config.get("foundation", {})
        if settings.adapter:
            self.needs += " peft"

    def write(self, folder: Path) -> None:
        network, ends = self.model.network, list(dict.fromkeys(self.ends))
        config = config_json(network) | {"architectures": [type(network).__name__]}
        if is_capped := config.get("attn_logit_softcapping"):
            config["attn_implementation"] = "eager"  # fused attention leaves the cap out
        if self.settings.adapter and is_capped:
            raise InputError("an adapter cannot ask for the attention that this model needs")
        if self.settings.adapter:
            write_adapter(folder, network, self.origin, self.settings.base)
        else:
            save_weights(network, folder / WEIGHTS)
            write_json(folder / "config.json", config | {"dtype": "float32"})
        roles = {"pad_token": self.words.backend.id_to_token(ends[0])}
        roles |= self.fields["tokenizer_special_tokens"]
        settings = {"chat_template": self._templates(), "model_max_length": self.model.max_seq}
        write_for_transformers(folder, self.words, roles | settings | {"padding_side": "left"})
        generation = {
            "eos_token_id": ends,
            "pad_token_id": self.words.backend.token_to_id(roles["pad_token"]),
            "max_new_tokens": self.longest,
        }
        write_json(folder / "generation_config.json", generation | _sampling(self.sampling))

    def _templates(self) -> Any:
        opening = _FOLD_SYSTEM * (not self.words.template.takes_system)
        if self.system:
            text = json.dumps(self.system, ensure_ascii=False)
            opening = _ADD_SYSTEM.replace("SYSTEM", text) + opening
        # The empty text keeps the opening from stripping the template's own first spaces.
        opening = opening and f"{opening}{{{{ '' }}}}"
        if isinstance(source := self.fields["chat_template"], str):
            return opening + source
        return [{"name": name, "template": opening + own} for name, own in source.items()]

    def _conversation(self, record: Example) -> tuple[list[Turn], list[Json]]:
        if "messages" not in record.inputs:
            return [Turn("user", record.inputs["prompt"])], []
        return turns_of(asked(record)), list(record.inputs.get("tools", ()))

    def item(self, record: Example) -> Json:
        turns, tools = self._conversation(record)
        described = [{"type": "function", "function": tool} for tool in tools]
        return {"messages": messages_of(turns)} | ({"tools": described} if tools else {})

    def expected(self, records: Sequence[Example]) -> list[Json]:
        found: list[Json] = self.module.predict_records(self.tool, records)
        return found

    def made_up(self) -> list[Json]:
        texts = {"user": "Why did the backup fail?", "assistant": "The disk is full."}
        texts["system"] = 'Answer in "one" line.\nStraße 你好'
        orders = ("user", "system user", "user assistant user")
        return [{"messages": [{"role": r, "text": texts[r]} for r in o.split()]} for o in orders]

    def match(self, run: Any, records: Sequence[Example], exact: bool) -> Json:
        """Every prompt has to have the same ids, and some greedy replies too."""
        prompts = []
        for record in records:
            (turns, tools), item = self._conversation(record), self.item(record)
            if self.words.spells_special(json.dumps(item, ensure_ascii=False)):
                continue  # such text stays text here, and the card says that it does not there
            turns = turns if turns[0].role == "system" else with_system(turns, self.system)
            ids = self.words.prompt(turns, tools)
            if self._is_in_protocol(turns, tools):
                raise InputError(
                    f"{record.place} has tools or calls, which this model's chat template cannot "
                    "show, so transformers would give it another prompt"
                )
            if run.prompt(**item)["input_ids"][0].tolist() != ids:
                raise mismatch(f"is given another prompt than the tool for {record.place}")
            if len(ids) + min(_TOKENS, self.longest) <= self.model.max_seq:
                prompts.append((record, item, Continuation(ids, Random(0))))
        some, limit = prompts[:: -(-len(prompts) // _REPLIES) or 1], min(_TOKENS, self.longest)
        Writer(self.model, self.ends, Sampling(), limit).finish([row for *_, row in some])
        same = 0
        for record, item, row in some:
            theirs = run.reply(**item, do_sample=False, max_new_tokens=limit)["ids"]
            same += (is_same := [id_ for id_ in theirs if id_ not in self.ends] == row.ids)
            if not (is_same or self._is_greedy(row.prompt, theirs)):
                raise mismatch(f"writes another reply than the tool for {record.place}")
        return {"rows": len(some), "same_choices": same, "same_prompts": len(prompts)}

    def _is_in_protocol(self, turns: list[Turn], tools: list[Json]) -> bool:
        uses_tools = tools or any(turn.calls or turn.role == "tool" for turn in turns)
        return bool(uses_tools and not self.words.template.call_format)

    @torch.no_grad()
    def _is_greedy(self, prompt: list[int], reply: list[int]) -> bool:
        """Whether each token is the tool's own choice but for rounding, which can tip a tie."""
        logits = self.model(prompt + reply[:-1])[len(prompt) - 1 :]
        gaps = logits.amax(1) - logits[range(len(reply)), reply]
        return bool(gaps.max() <= TOLERANCE)

    def evaluate(self, run: Any, split: str) -> Evaluation:
        """The model that transformers has loaded stands in for the tool's."""
        with replaced(self.model, _modules={"network": run.model}):
            found: Evaluation = self.module.evaluate(split)[0]
        return found

    def notes(self) -> list[str]:
        notes = [
            "transformers reads a special token that is spelt out in a message as that token. "
            "Take such spellings out of text that you do not trust.",
            f"transformers does not shorten a conversation; keep it within "
            f"{self.model.max_seq:,} tokens.",
        ]
        if self.system:
            notes.append("The chat template adds the tool's system message where there is none.")
        if isinstance(self.tool, Agent):
            notes.append("The model writes tool calls, and your program has to carry them out.")
        elif not self.words.template.call_format:
            notes.append("Its chat template has no form for tools and their calls.")
        return notes


def _sampling(own: Sampling) -> Json:
    if own.is_greedy:
        return {"do_sample": False}
    return {
        "do_sample": True,
        "temperature": own.temperature,
        "top_k": own.top_k if own.strategy == "topk" else 0,
        "top_p": own.top_p if own.strategy == "topp" else 1.0,
    }
