"""From a conversation to the prompt that fits. Training and live sessions share this code."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tensorcode.text.prompts import transcript
from tensorcode.text.tokenizer import StoredTokenizer, Tokens

Messages = Sequence[Mapping[str, Any]]


class ChatPrompt(NamedTuple):
    messages: Messages  # those that the model sees
    tokens: Tokens  # `cut` if messages were dropped, too


def fit_prompts(
    conversations: Sequence[Messages], tokenizer: StoredTokenizer, limit: int, max_turns: int
) -> list[ChatPrompt]:
    """Leave out the oldest exchanges first, then a leading system message, never the newest."""
    choices = [shorter_and_shorter(messages, max_turns) for messages in conversations]
    whole = tokenizer.encode([transcript(options[0]) for options in choices], limit)
    return [
        _longest_fit(options, tokens.full_length, tokenizer, limit)
        if tokens.cut and len(options) > 1
        else ChatPrompt(options[0], tokens)
        for options, tokens in zip(choices, whole, strict=True)
    ]


def shorter_and_shorter(messages: Messages, max_turns: int) -> list[Messages]:
    pinned = [*messages[:1]] if messages[0]["role"] == "system" else []
    rest = messages[len(pinned) :]
    starts = [i for i, message in enumerate(rest) if i == 0 or message["role"] == "user"]
    options: list[Messages] = [[*pinned, *rest[start:]] for start in starts[-max_turns - 1 :]]
    return options if options and len(options[-1]) == 1 else [*options, messages[-1:]]


def _longest_fit(
    options: list[Messages], full_length: int, tokenizer: StoredTokenizer, limit: int
) -> ChatPrompt:
    def encoded(messages: Messages) -> Tokens:
        return tokenizer.encode([transcript(messages)], limit)[0]

    best = options[
        bisect_left(options, True, 1, len(options) - 1, key=lambda m: not encoded(m).cut)
    ]
    return ChatPrompt(best, Tokens(encoded(best).ids, full_length))


def seen_messages(prompt: ChatPrompt, tokenizer: StoredTokenizer) -> list[dict[str, str]]:
    """Copies of the prompt's messages, without any text that was cut off."""
    messages = [dict(message) for message in prompt.messages]
    if prompt.tokens.cut and len(messages) == 1:
        line, text = transcript(messages), messages[0]["text"]
        encoding = tokenizer.backend.encode(line, add_special_tokens=False)
        room = len(prompt.tokens.ids) - tokenizer.backend.num_special_tokens_to_add(False)
        if room < len(encoding):
            spans = encoding.offsets[-room:] if tokenizer.cuts_left else encoding.offsets[:room]
            messages[0]["text"] = line[max(spans[0][0], len(line) - len(text)) : spans[-1][1]]
    return messages
