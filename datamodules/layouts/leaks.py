"""Prompts that give their own target away."""

import re

from tensorcode.errors import InputError

from ..reading import FileReading, Source, Unclear

# What a chat template puts before a reply, and the end token that it may put after.
_BEFORE_A_REPLY = re.compile(
    r"(\b(response|assistant|answer|output|reply|bot|gpt) ?:|\[/inst\]|assistant\W{0,2}>?"
    r"|<\|end_header_id\|>|<start_of_turn>model) ?$"
)
_AFTER_A_REPLY = re.compile(r"(\W|</s>|<\|?\w+\|?>)*")
_SETTING = "If that is meant, set data.allow_target_in_prompt=true"


def _plain(text: str) -> str:
    return " ".join(text.casefold().split())


def _places_in(prompt: str, target: str) -> list[int]:
    """Where the target stands as whole words. Both are plain."""
    places, start = [], 0
    while target and (start := prompt.find(target, start)) >= 0:
        end = start + len(target)
        before, after = prompt[max(start - 1, 0) : start], prompt[end : end + 1]
        if not (_joins(before, target[0]) or _joins(after, target[-1])):
            places.append(start)
        start = end
    return places


def _joins(one: str, other: str) -> bool:
    """Scripts without spaces lie above this code point."""
    return one.isalnum() and other.isalnum() and max(one, other) < "\u0e00"


def holds(prompt: object, target: object) -> bool:
    are_texts = isinstance(prompt, str) and isinstance(target, str | int | float)
    return are_texts and bool(_places_in(_plain(str(prompt)), _plain(str(target))))


def pass_over_renderings(file: FileReading, field: str) -> None:
    """A column that holds both a request and its reply is the finished example, not a prompt."""
    schema = file.schema
    if field in schema.wanted.chosen:
        return

    def mostly_holds(name: str, others: list[str]) -> bool:
        cells = schema.cells(name)
        found = (sum(map(holds, cells, schema.cells(other))) for other in others if other != name)
        return any(rows > len(cells) / 2 for rows in found)

    for name in schema.rivals(field):
        requests = [*schema.rivals("instruction"), *schema.rivals(field)]
        if mostly_holds(name, requests) and mostly_holds(name, schema.rivals("target")):
            schema.pass_over(name)
            file.plan.choose(f"{name!r} holds each request with its reply, so it is no prompt.")


class Leaks:
    """Counts over one source. `evidence` is the field in which a passage may hold the answer."""

    def __init__(self, source: Source, evidence: str | None = None) -> None:
        self._source, self._evidence = source, evidence
        self._is_on = not (source.in_step or source.options.allow_target_in_prompt)
        self._rows, self._leaks, self._first = 0, 0, ""
        self._last_targets = ["", ""]

    def check(self, prompt: str, target: str, place: str) -> None:
        if not self._is_on:
            return
        self._rows += 1
        if target != self._last_targets[0]:
            self._last_targets = [target, self._last_targets[0]]
        words = target.casefold().split(maxsplit=1)
        if not words or words[0] not in prompt.casefold():
            return
        prompt, target = _plain(prompt), _plain(target)
        if not (places := _places_in(prompt, target)):
            return
        start = places[-1]
        is_last = _AFTER_A_REPLY.fullmatch(prompt[start + len(target) :][:200])
        if is_last and _BEFORE_A_REPLY.search(prompt[max(start - 40, 0) : start]):
            raise InputError(f"the prompt ends with its own reply, {target!r:.60}. {_SETTING}")
        # A prompt that has another row's target as often lists choices, and gives nothing away.
        if len(_places_in(prompt.replace(target, " "), _plain(self._last_targets[1]))) < len(
            places
        ):
            self._leaks, self._first = self._leaks + 1, self._first or place

    def finish(self) -> None:
        if self._leaks > max(self._rows / 2, 1):
            passage = f"; a passage to answer from is data.columns.{self._evidence}=COLUMN"
            raise Unclear(
                f"{self._first}: the prompt contains its own target, as {self._leaks:,} of "
                f"{self._rows:,} do, so a model would only learn to copy. Name the columns of the "
                f"bare prompt with data.columns{passage if self._evidence else ''}. {_SETTING}"
            )
        if self._leaks:
            self._source.plan.note(f"{self._leaks:,} of {self._rows:,} prompts hold their target.")
