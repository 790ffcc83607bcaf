"""The turns of a conversation, and the forms in which a model can be shown its tool calls."""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from tensorcode import checks
from tensorcode.agent.calls import format_call
from tensorcode.agent.registry import describe_tools
from tensorcode.checks import Json

ROLES = ("system", "user", "assistant", "tool")


class Turn(NamedTuple):
    role: str
    text: str
    supervised: bool = True
    #: Each a `name` and `arguments`.
    calls: Sequence[Json] = ()

    @property
    def spelt_out(self) -> str:
        """The text with each call after it as `[TOOL:…]`."""
        return self.text + "".join(format_call(c["name"], c["arguments"]) for c in self.calls)


def turns_of(messages: Iterable[Mapping[str, Any]]) -> list[Turn]:
    """From messages that have been checked."""
    return [
        Turn(m["role"], m["text"], m.get("supervised", True), m.get("calls", ())) for m in messages
    ]


def read_turns(messages: object, field: str = "messages") -> list[Turn]:
    """From a request, or a list of `{"role", "text"}` in which the assistant may add `calls`."""
    if isinstance(messages, str):
        return [Turn("user", checks.text(messages, field))]
    checked = []
    for index, message in enumerate(checks.items(messages, field, minimum=1)):
        place = f"{field}[{index}]"
        given = checks.fields(message, place, ("role", "text"), ("calls", "supervised"))
        checks.choice(given["role"], f"{place}.role", ROLES)
        if given["text"] != "":
            checks.text(given["text"], f"{place}.text")
        for call in checks.items(given.get("calls", []), f"{place}.calls"):
            own = checks.fields(call, f"a call in {place}", ("name", "arguments"), ())
            checks.fields(own["arguments"], f"the arguments of a call in {place}")
        checked.append(given)
    return turns_of(checked)


def one_call_a_turn(turns: Iterable[Turn]) -> list[Turn]:
    """As the agent's loop would have it: a call, its result, and then the next call."""
    found: list[Turn] = []
    waiting: deque[Turn] = deque()
    for turn in turns:
        if turn.role != "tool":
            found += waiting
            waiting.clear()
        found.append(turn._replace(calls=turn.calls[:1]))
        if turn.role == "tool" and waiting:
            found.append(waiting.popleft())
        waiting += (turn._replace(text="", calls=[call]) for call in turn.calls[1:])
    return [*found, *waiting]


def in_protocol(turns: Iterable[Turn], tools: Sequence[Json] = ()) -> list[Turn]:
    """With calls as `[TOOL:…]` text, and the tools described in the system turn."""
    spelt = [Turn(turn.role, turn.spelt_out, turn.supervised) for turn in turns]
    return with_system(spelt, describe_tools(map(_summary, tools))) if tools else spelt


def argument_names(tool: Json) -> list[str]:
    schema = checks.fields(tool.get("parameters") or {}, "a tool's parameters")
    return list(checks.fields(schema.get("properties") or {}, "a tool's parameters.properties"))


def _summary(tool: Json) -> tuple[str, str, list[str]]:
    return tool["name"], str(tool.get("description") or ""), argument_names(tool)


def with_system(turns: list[Turn], *notes: str) -> list[Turn]:
    """Add notes to the opening system turn, making one if need be."""
    if turns and turns[0].role == "system":
        notes, turns = (turns[0].text, *notes), turns[1:]
    text = "\n\n".join(filter(None, notes))
    return [Turn("system", text), *turns] if text else turns


def shared_system(conversations: Iterable[Sequence[Mapping[str, Any]]]) -> str | None:
    """The system message with which every conversation opens."""
    found = set()
    for messages in conversations:
        found.add(messages[0]["text"] if messages and messages[0]["role"] == "system" else None)
        if len(found) > 1:
            return None
    return found.pop() if found else None
