"""Conversations as token ids. Training and the agent loop both lay them out here."""

from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from tensorcode import checks
from tensorcode.agent.calls import OPENER, format_call
from tensorcode.agent.registry import describe_tools
from tensorcode.agent.tokenizer import AgentTokenizer
from tensorcode.checks import Json

ROLES = ("system", "user", "assistant", "tool")
#: What a token is to the loss: only read, or learnt as ordinary text or as part of a call.
READ, TEXT, CALL = range(3)


class Turn(NamedTuple):
    role: str
    text: str
    supervised: bool = True


def read_turns(messages: object, field: str = "messages") -> list[Turn]:
    """From a request, or a list of `{"role", "text"}`."""
    if isinstance(messages, str):
        return [Turn("user", checks.text(messages, field))]
    turns = []
    for index, message in enumerate(checks.items(messages, field, minimum=1)):
        place = f"{field}[{index}]"
        given = checks.fields(message, place, ("role", "text"), ())
        role, text = checks.choice(given["role"], f"{place}.role", ROLES), given["text"]
        turns.append(Turn(role, "" if text == "" else checks.text(text, f"{place}.text")))
    return turns


def record_turns(inputs: Json, with_tools: bool) -> list[Turn]:
    """A checked conversation as the loop would have it: one call a turn, then its result."""
    turns: list[Turn] = []
    waiting: deque[Turn] = deque()
    for message in inputs["messages"]:
        role, supervised = message["role"], message.get("supervised", True)
        if role != "tool":
            turns += waiting
            waiting.clear()
        calls = [format_call(call["name"], call["arguments"]) for call in message.get("calls", ())]
        turns.append(Turn(role, message["text"] + "".join(calls[:1]), supervised))
        if role == "tool" and waiting:
            turns.append(waiting.popleft())
        waiting += (Turn(role, call, supervised) for call in calls[1:])
    turns += waiting
    if with_tools and "tools" in inputs:
        return with_system(turns, describe_tools(map(_summary, inputs["tools"])))
    return turns


def _summary(tool: Json) -> tuple[str, str, list[str]]:
    schema = checks.fields(tool.get("parameters") or {}, "a tool's parameters")
    names = checks.fields(schema.get("properties") or {}, "a tool's parameters.properties")
    return tool["name"], str(tool.get("description") or ""), list(names)


def with_system(turns: list[Turn], *notes: str) -> list[Turn]:
    """Add notes to the opening system turn, making one if need be."""
    if turns and turns[0].role == "system":
        notes, turns = (turns[0].text, *notes), turns[1:]
    text = "\n\n".join(filter(None, notes))
    return [Turn("system", text), *turns] if text else turns


def encode_turns(tokenizer: AgentTokenizer, turns: Iterable[Turn]) -> tuple[list[int], list[int]]:
    """Ids and their marks. Only the assistant's text, and the token that ends it, are learnt."""
    ids: list[int] = []
    marks: list[int] = []
    for role, text, supervised in turns:
        before, after = tokenizer.frame(role)
        body = [*tokenizer.bare(text), tokenizer.end_id]
        mark = (CALL if OPENER in text else TEXT) if role == "assistant" and supervised else READ
        ids += before + body + after
        marks += [READ] * len(before) + [mark] * len(body) + [READ] * len(after)
    return ids, marks


def encode_prompt(tokenizer: AgentTokenizer, turns: Iterable[Turn]) -> list[int]:
    """The turns so far and the opening of the assistant's next one."""
    return encode_turns(tokenizer, turns)[0] + tokenizer.frame("assistant")[0]
