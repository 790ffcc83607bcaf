"""The calls that an agent writes where held-out conversations have one."""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np

from tensorcode.agent import Agent, format_call, parse_arguments, parse_call
from tensorcode.agent.transcript import as_shown
from tensorcode.agent.turns import argument_names, turns_of
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.lightning.contract import Example
from tensorcode.lightning.metrics import Metrics, proportion

MOST_CALLS = 200


def call_metrics(agent: Agent, records: Iterable[Example]) -> Metrics:
    """Each is written after the recorded turns before it."""
    places = list(islice(_calling_places(agent, records), MOST_CALLS))
    if not places:
        return {}
    replies = agent.predict_batch([asked for asked, _ in places])
    valid, right = np.zeros((2, len(places)), bool)
    for row, (reply, (asked, wanted)) in enumerate(zip(replies, places, strict=True)):
        written = _calls_in(reply["text"])
        valid[row] = bool(written) and all(_fits(call, asked["tools"]) for call in written)
        right[row] = written == _calls_in(wanted)
    return {"valid_calls": proportion(valid), "right_calls": proportion(right)}


def _calling_places(agent: Agent, records: Iterable[Example]) -> Iterator[tuple[Json, str]]:
    for record in records:
        turns = as_shown(agent.tokenizer, turns_of(record.inputs["messages"]))
        messages = [{"role": t.role, "text": t.text, "calls": list(t.calls)} for t in turns]
        for number, turn in enumerate(turns):
            if number and turn.supervised and turn.calls:
                asked = {"messages": messages[:number], "tools": record.inputs.get("tools", [])}
                yield asked, "".join(format_call(**call) for call in turn.calls)


def _calls_in(text: str) -> list[tuple[str, dict[str, str]]]:
    """Empty if any of them cannot be read."""
    calls = []
    while call := parse_call(text):
        try:
            calls.append((call.name, parse_arguments(call.args)))
        except InputError:
            return []
        text = text[call.end :]
    return calls


def _fits(call: tuple[str, dict[str, str]], tools: list[Json]) -> bool:
    """Whether it names a listed tool, with every required argument and no unknown one."""
    name, arguments = call
    for tool in (tool for tool in tools if tool["name"] == name):
        required = (tool.get("parameters") or {}).get("required")
        needed = required if isinstance(required, list) else []
        return all(key in arguments for key in map(str, needed)) and not (
            arguments.keys() - argument_names(tool)
        )
    return not tools
