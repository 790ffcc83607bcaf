"""A Chatbot's reply to each record."""

from collections.abc import Mapping, Sequence
from typing import Any

from tensorcode.agent.turns import Turn
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.files import blaming
from tensorcode.lightning.contract import Example
from tensorcode.lightning.roles import Predictor
from tensorcode.networks.batches import Ragged
from tensorcode.text.tokenizer import Tokens
from tensorcode.tools.chatbot import Chatbot


def prompt_tokens(bot: Chatbot, records: Sequence[Example]) -> list[Tokens]:
    """What the model reads for each record: a session's prompt, unless the record has its own."""
    if "prompt" in records[0].inputs:
        texts = [record.inputs["prompt"] for record in records]
        return bot.tokenizer.encode(texts, bot.limit("max_input_tokens"))
    if not bot.is_decoder:
        for record in records:
            with blaming(record.place):
                refuse_tools(record.inputs["messages"])
    tools = [record.inputs.get("tools", ()) for record in records]
    try:
        return [prompt.tokens for prompt in bot.chat_prompts(list(map(asked, records)), tools)]
    except InputError:  # found again one by one, to name the record
        for record, own in zip(records, tools, strict=True):
            with blaming(record.place):
                bot.chat_prompts([asked(record)], [own])
        raise


def refuse_tools(messages: Sequence[Json]) -> None:
    for index, message in enumerate(messages):
        if "calls" in message or message["role"] == "tool":
            raise InputError(
                f"messages[{index}] is a tool call or its result, which only a decoder can learn. "
                "Name one as the foundation, or train on such conversations with tool=agent."
            )


def reply_turn(message: Json) -> Turn:
    return Turn("assistant", message["text"], calls=message.get("calls", ()))


def asked(record: Example) -> list[Json]:
    messages: list[Json] = record.inputs["messages"]
    return messages[:-1] if messages[-1]["role"] == "assistant" else messages


def refuse_cognition(bot: Chatbot) -> None:
    if bot.investigator:
        raise InputError("this Chatbot screens its replies by evidence: use tool=cognition")


class ChatPredictor(Predictor[Any]):
    def predict(self, tool: Any, records: Sequence[Example]) -> list[Json]:
        refuse_cognition(tool)
        prompts = prompt_tokens(tool, records)
        found = tool.generate_ids(Ragged.of_ids(prompts))
        return [
            {"text": text, "input_truncated": tokens.cut}
            for (text,), tokens in zip(found, prompts, strict=True)
        ]

    def example(self, tool: Any) -> Json:
        return {"messages": [{"role": "user", "text": "Why did the backup fail?"}]}

    def reproduces(self, tool: Any, prediction: Json, row: Mapping[str, Any]) -> bool:
        # In another batch, rounding can tip a near tie, and a long reply has many chances of one.
        return "text" not in row or prediction["text"].split()[:2] == row["text"].split()[:2]
