"""Conversations as the token ids that a decoder's own chat template makes of them."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from tokenizers import Tokenizer

from tensorcode import checks
from tensorcode.agent.call_format import Called
from tensorcode.agent.chat_template import ChatTemplate
from tensorcode.agent.turns import Turn
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.text.prompts import largest
from tensorcode.text.tokenizer import StoredTokenizer, Tokens

# A noncharacter. Inside the spelling of a special token, it keeps that spelling ordinary text.
_GUARD = "\ufdd0"


class ChatTokenizer(StoredTokenizer):
    """`end_ids` are the tokens at which the model's generation settings stop."""

    def __init__(
        self,
        tokenizer_json: object,
        tokenizer_special_tokens: Json,
        chat_template: object,
        end_ids: object,
    ) -> None:
        super().__init__(tokenizer_json, tokenizer_special_tokens)
        added = self.backend.get_added_tokens_decoder()
        self._specials = {token.content: id_ for id_, token in added.items() if token.special}
        longest_first = sorted(self._specials, key=len, reverse=True)
        self._spelling = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")
        self._given_ends = [
            checks.integer(id_, "end_ids", 0) for id_ in checks.items(end_ids, "end_ids")
        ]
        self.template = ChatTemplate(chat_template, self._roles, self._without_end)

    @cached_property
    def end_ids(self) -> list[int]:
        """The one that closes the assistant's turn comes first."""
        closing = self._spelling.search(self.template.closing)
        found = [closing and self._specials[closing[0]], self.role_id("eos_token")]
        if ends := [id_ for id_ in (*found, *self._given_ends) if isinstance(id_, int)]:
            return list(dict.fromkeys(ends))
        raise InputError("the foundation's tokenizer has no eos_token to end a turn with")

    def prompt(self, turns: Sequence[Turn], tools: Sequence[Json] = ()) -> list[int]:
        return self._ids(self.template.prompt(*self._guarded(turns, tools)))

    def example(
        self, turns: Sequence[Turn], tools: Sequence[Json] = ()
    ) -> tuple[list[int], list[int]]:
        """The prompt for the last turn, and that turn up to the token that ends it."""
        before, after = self.template.example(*self._guarded(turns, tools))
        prompt, whole = self._ids(before), self._ids(before + after)
        reply = whole[len(prompt) :] if whole[: len(prompt)] == prompt else self._ids(after)
        end = next((place for place, id_ in enumerate(reply) if id_ in self.end_ids), None)
        return prompt, [*reply, self.end_ids[0]] if end is None else reply[: end + 1]

    def bare(self, texts: Sequence[str]) -> list[list[int]]:
        return [self._ids(self._as_text(text)) for text in texts]

    def reply(self, turn: Turn) -> list[int]:
        """The assistant's turn as it follows a request."""
        return self.example([Turn("user", "?"), turn])[1]

    def encode(self, texts: Sequence[str], limit: int) -> list[Tokens]:
        """Each text as the prompt of a user who says it."""
        return [self.shortened([Turn("user", text)], (), limit)[1] for text in texts]

    def shortened(
        self, turns: Sequence[Turn], tools: Sequence[Json], limit: int
    ) -> tuple[list[Turn], Tokens]:
        """The turns and their prompt, with as much of the longest text as leaves it in `limit`."""
        whole, longest = self.prompt(turns, tools), max(turns, key=lambda turn: len(turn.text))
        if len(whole) <= limit:
            return list(turns), Tokens(whole, len(whole))

        def keeping(size: int) -> list[Turn]:
            return [t._replace(text=t.text[:size]) if t is longest else t for t in turns]

        size = largest(len(longest.text), lambda n: len(self.prompt(keeping(n), tools)) <= limit)
        if not size:
            raise InputError(f"a limit of {limit} tokens leaves no room for a message")
        return keeping(size), Tokens(self.prompt(keeping(size), tools), len(whole))

    def read(self, ids: Sequence[int]) -> Called:
        """What the model wrote, with any calls in its own format taken apart."""
        if call_format := self.template.call_format:
            found = call_format.read(self.backend.decode(list(ids), skip_special_tokens=False))
            text = self._spelling.sub("", found.text) if found.calls else self.decode(ids)
            return found._replace(text=text.strip().removeprefix(self.lead_in).strip())
        return Called(self.decode(ids).strip().removeprefix(self.lead_in).strip(), [])

    @cached_property
    def lead_in(self) -> str:
        return self._spelling.sub("", self.template.lead_in).strip()

    def spells_special(self, text: str) -> bool:
        return bool(self._spelling.search(text))

    def _without_end(self, reply: str) -> str:
        ends = (m for m in self._spelling.finditer(reply) if self._specials[m[0]] in self.end_ids)
        return next((reply[: end.start()] for end in ends), reply)

    def _guarded(
        self, turns: Sequence[Turn], tools: Sequence[Json]
    ) -> tuple[list[Turn], list[Json]]:
        def guarded(value: Any) -> Any:
            if isinstance(value, str):
                return self._as_text(value)
            if isinstance(value, dict):
                return {guarded(key): guarded(item) for key, item in value.items()}
            return list(map(guarded, value)) if isinstance(value, list | tuple) else value

        return [Turn(*guarded(turn)) for turn in turns], guarded(tools)

    def _as_text(self, text: str) -> str:
        return self._spelling.sub(lambda match: _GUARD.join(match[0]), text)

    def _ids(self, text: str) -> list[int]:
        backend = self._dropping_guards if _GUARD in text else self.backend
        ids: list[int] = backend.encode(text, add_special_tokens=False).ids
        return ids

    @cached_property
    def _dropping_guards(self) -> Tokenizer:
        """It looks for special tokens first, and only then takes the guards out."""
        fields = json.loads(self.backend.to_str())
        for token in fields["added_tokens"]:
            token["normalized"] &= not token["special"]
        steps = [{"type": "Replace", "pattern": {"String": _GUARD}, "content": ""}]
        steps += filter(None, [fields["normalizer"]])
        fields["normalizer"] = {"type": "Sequence", "normalizers": steps}
        return Tokenizer.from_str(json.dumps(fields))


class Example(NamedTuple):
    prompt: list[int]
    reply: list[int]
    mark: int = 1  # of the reply's tokens; the others have 0


def joined(examples: Iterable[Example]) -> Iterator[tuple[int, list[int], list[int]]]:
    """Sequences of ids and marks, each with the number of its last example.

    An example whose prompt begins with all of the one before takes that in, and so every reply
    is learnt after just the prompt that it would be written for, with nothing read twice.
    """
    ids: list[int] = []
    marks: list[int] = []
    number = 0
    for number, (prompt, reply, mark) in enumerate(examples):
        if prompt[: len(ids)] != ids:
            yield number - 1, ids, marks
            marks = []
        ids, marks = prompt + reply, marks + [0] * (len(prompt) - len(marks)) + [mark] * len(reply)
    if ids:
        yield number, ids, marks
