"""Conversations as token ids. Training and the agent loop both lay them out here."""

from collections.abc import Iterable, Sequence

from tensorcode.agent.calls import OPENER
from tensorcode.agent.chat_tokenizer import Example, joined
from tensorcode.agent.tokenizer import AgentTokenizer
from tensorcode.agent.turns import Turn, in_protocol, one_call_a_turn, turns_of
from tensorcode.checks import Json

#: What a token is to the loss: only read, or learnt as ordinary text or as part of a call.
READ, TEXT, CALL = range(3)


def record_turns(inputs: Json, with_tools: bool) -> list[Turn]:
    """A checked conversation as text: one call a turn, then its result."""
    tools = inputs.get("tools", ()) if with_tools else ()
    return in_protocol(one_call_a_turn(turns_of(inputs["messages"])), tools)


def as_shown(tokenizer: AgentTokenizer, turns: Sequence[Turn]) -> list[Turn]:
    """Calls that were made together stay together only where the model's own format allows."""
    together = tokenizer.chat and tokenizer.chat.template.takes_several_calls
    return list(turns) if together else one_call_a_turn(turns)


def encode_conversation(
    tokenizer: AgentTokenizer, turns: Sequence[Turn], tools: Sequence[Json] = ()
) -> list[tuple[list[int], list[int]]]:
    """Ids and their marks: one sequence, unless the template rewrites earlier turns."""
    turns = as_shown(tokenizer, turns)
    if not tokenizer.chat:
        return [encode_turns(tokenizer, in_protocol(turns, tools))]
    taught = [n for n, turn in enumerate(turns) if n and _mark(turn) != READ]
    examples = (
        Example(*tokenizer.chat.example(turns[: n + 1], tools), _mark(turns[n])) for n in taught
    )
    return [(ids, marks) for _, ids, marks in joined(examples)]


def encode_prompt(
    tokenizer: AgentTokenizer, turns: Sequence[Turn], tools: Sequence[Json] = ()
) -> list[int]:
    """The turns so far and the opening of the assistant's next one."""
    turns = as_shown(tokenizer, turns)
    if tokenizer.chat:
        return tokenizer.chat.prompt(turns, tools)
    return encode_turns(tokenizer, in_protocol(turns, tools))[0] + tokenizer.frame("assistant")[0]


def encode_turns(tokenizer: AgentTokenizer, turns: Iterable[Turn]) -> tuple[list[int], list[int]]:
    """Without a chat template. Only the assistant's text and its end token are learnt."""
    ids: list[int] = []
    marks: list[int] = []
    for turn in turns:
        before, after = tokenizer.frame(turn.role)
        body = [*tokenizer.bare(turn.text), tokenizer.end_id]
        ids += before + body + after
        marks += [READ] * len(before) + [_mark(turn)] * len(body) + [READ] * len(after)
    return ids, marks


def _mark(turn: Turn) -> int:
    if turn.role != "assistant" or not turn.supervised:
        return READ
    return CALL if turn.calls or OPENER in turn.text else TEXT
