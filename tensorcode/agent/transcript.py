"""Conversations as token ids. Training and the agent loop both lay them out here."""

from collections.abc import Iterable
from typing import NamedTuple

from tensorcode import checks
from tensorcode.agent.tokenizer import AgentTokenizer

ROLES = ("system", "user", "assistant", "tool")


class Turn(NamedTuple):
    role: str
    text: str


def read_turns(messages: object, field: str = "messages") -> list[Turn]:
    """From a request, or a list of `{"role", "text"}`."""
    if isinstance(messages, str):
        return [Turn("user", checks.text(messages, field))]
    turns = []
    for index, message in enumerate(checks.items(messages, field, minimum=1)):
        place = f"{field}[{index}]"
        role, text = map(checks.fields(message, place, Turn._fields, ()).get, Turn._fields)
        role = checks.choice(role, f"{place}.role", ROLES)
        turns.append(Turn(role, "" if text == "" else checks.text(text, f"{place}.text")))
    return turns


def with_system(turns: list[Turn], *notes: str) -> list[Turn]:
    """Add notes to the opening system turn, making one if need be."""
    if turns and turns[0].role == "system":
        notes, turns = (turns[0].text, *notes), turns[1:]
    text = "\n\n".join(filter(None, notes))
    return [Turn("system", text), *turns] if text else turns


def encode_turns(tokenizer: AgentTokenizer, turns: Iterable[Turn]) -> tuple[list[int], list[bool]]:
    """Ids, and which of them the assistant wrote: its text and the token that ends it."""
    ids: list[int] = []
    written: list[bool] = []
    for role, text in turns:
        before, after = tokenizer.frame(role)
        body = [*tokenizer.bare(text), tokenizer.end_id]
        ids += before + body + after
        written += [False] * len(before) + [role == "assistant"] * len(body) + [False] * len(after)
    return ids, written


def encode_prompt(tokenizer: AgentTokenizer, turns: Iterable[Turn]) -> list[int]:
    """The turns so far and the opening of the assistant's next one."""
    return encode_turns(tokenizer, turns)[0] + tokenizer.frame("assistant")[0]
