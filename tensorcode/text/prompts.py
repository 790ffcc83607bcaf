"""Prompt wording. It is data of the artifact, so weights and wording cannot drift apart."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from string import Template

from tensorcode import checks
from tensorcode.errors import InputError

#: What a reader says of a source that does not answer the question.
UNANSWERABLE = "unanswerable"
DEFAULTS = {
    "dialogue": "Earlier in this conversation:\n${dialogue_text}\n",
    "proposal": "${dialogue}Answer from the sources.\n${evidence}Question: ${task}\nAnswer:",
    "source": "${text}\n",
    "answer": "${evidence}Question: ${task}\nOptions:\n- ${hypothesis}\nAnswer:",
    "no_selection": "unknown",
    "retrieval_query": "${dialogue}${task}",
    "abstention": "I cannot tell from the evidence that I have.",
    "reading": (
        '${dialogue}${evidence}${task} (If the question is unanswerable, say "unanswerable")'
    ),
    "yes_or_no": (
        '${dialogue}${evidence}\nBased on the paragraph above can we conclude that "${claim}"?'
        "\n\nOPTIONS:\n- Yes\n- It's impossible to say\n- No"
    ),
    "update": (
        "At first: ${earlier}\nLater: ${later}\n\nAnswer in a few words from the text: ${task} now?"
    ),
    "change": "Something has changed.",
}
#: The keys that are used when each source is read by itself.
READING = ("reading", "yes_or_no", "update", "change")
PLAN_PROPOSAL = "${dialogue}${evidence}Goal: ${task}\nWhat should be done next?"
PLACEHOLDERS = {
    "dialogue": ("dialogue_json", "dialogue_text"),
    "proposal": ("dialogue", "task", "evidence", "inputs_json"),
    "source": ("source_id", "text"),
    "answer": ("dialogue", "task", "evidence", "hypothesis"),
    "no_selection": (),
    "retrieval_query": ("dialogue", "task"),
    "abstention": (),
    "reading": ("dialogue", "task", "evidence"),
    "yes_or_no": ("dialogue", "task", "evidence", "claim"),
    "update": ("earlier", "later", "task"),
    "change": (),
}


def transcript(messages: Iterable[Mapping[str, str]]) -> str:
    """The chat prompt that the format fixes."""
    return "\n".join(f"{message['role']}: {message['text']}" for message in messages)


def largest(most: int, fits: Callable[[int], bool]) -> int:
    """The highest count up to `most` that fits, or 0. The format fixes where the search looks."""
    low, high = 0, most
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if fits(middle) else (low, middle - 1)
    return low


class Prompts:
    """Templates by key: those given, and ours for the rest."""

    def __init__(self, given: Mapping[str, str] | None = None) -> None:
        self._given = checks.fields(given or {}, "prompts", optional=PLACEHOLDERS)
        for key, wording in self._given.items():
            if not isinstance(wording, str) or not Template(wording).is_valid():
                raise checks.refusal(f"prompts.{key}", "a template (write $$ for $)", wording)
            if unknown := set(Template(wording).get_identifiers()) - set(PLACEHOLDERS[key]):
                raise InputError(
                    f"prompts.{key} uses {sorted(unknown)}; it can use {list(PLACEHOLDERS[key])}"
                )

    @property
    def given(self) -> dict[str, str]:
        return dict(self._given)

    def with_defaults(self, *keys: str) -> dict[str, str]:
        return {key: DEFAULTS[key] for key in keys} | self._given

    def render(self, key: str, **values: str) -> str:
        wording = self._given[key] if key in self._given else DEFAULTS[key]
        return Template(wording).substitute(values)

    def evidence(self, sources: Iterable[Mapping[str, str]]) -> str:
        return "".join(
            self.render("source", source_id=source["source_id"], text=source["text"])
            for source in sources
        )

    def dialogue(self, turns: Sequence[Mapping[str, str]]) -> str:
        if not turns:
            return ""
        messages = [{"role": turn["role"], "text": turn["text"]} for turn in turns]
        return self.render(
            "dialogue",
            dialogue_json=json.dumps(messages, ensure_ascii=False),
            dialogue_text=transcript(messages),
        )
