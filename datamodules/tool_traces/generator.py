"""Synthetic tool-use conversations. No wording and no argument value is in two splits."""

import inspect
import json
import zlib
from collections.abc import Iterator
from importlib.resources import files
from random import Random
from string import ascii_lowercase, ascii_uppercase

import yaml

from tensorcode.checks import Json

from .tools import TOOLS, answer

_REQUESTS = yaml.safe_load((files(__package__) / "requests.yaml").read_text(encoding="utf-8"))
_REAL_CITIES = {city for cities in _REQUESTS["cities"].values() for city in cities}
_SPLIT_BY_PLACE = ("train",) * 4 + ("val", "test")
_OPENINGS = ("", "", "", "Hi! ", "Hello. ", "Quick question: ", "One more thing. ")
_CLOSINGS = ("", "", "", " Thanks!", " Thank you.")
_SECOND_REQUESTS = 0.15


def wordings(tool: str, split: str) -> list[str]:
    listed = enumerate(_REQUESTS["wordings"][tool])
    return [wording for place, wording in listed if _SPLIT_BY_PLACE[place % 6] == split]


def traces(split: str, count: int) -> Iterator[Json]:
    """Conversations in the OpenAI layout: a request, a call, its result and an answer."""
    chance = Random(split)
    for _ in range(count):
        messages = _exchange(split, chance)
        if chance.random() < _SECOND_REQUESTS:
            messages += _exchange(split, chance)
        yield {"messages": messages, "source": "synthetic"}


def _exchange(split: str, chance: Random) -> list[Json]:
    tool = chance.choice(TOOLS)
    name = tool.__name__
    arguments = {key: _value(key, split, chance) for key in inspect.signature(tool).parameters}
    wording = chance.choice(wordings(name, split))
    if split == "train" and chance.random() < 0.7:
        wording = _garbled(wording, chance)
    request = chance.choice(_OPENINGS) + wording.format(**arguments) + chance.choice(_CLOSINGS)
    call = {"type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    result = tool(**arguments)
    return [
        {"role": "user", "content": request},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "content": result},
        {"role": "assistant", "content": answer(name, arguments, result)},
    ]


def _garbled(wording: str, chance: Random) -> str:
    """With stray words added and plain ones dropped, so that no wording can be learnt by heart."""
    words = []
    for word in wording[:-1].split():
        if chance.random() < 0.2:
            words.append(_stray_word(chance))
        if "{" in word or chance.random() > 0.1:
            words.append(word.lower() if word != "I" else word)
    if chance.random() < 0.3:
        words.append(_stray_word(chance))
    text = " ".join(words)
    return text[0].upper() + text[1:] + chance.choice(".?")


def _stray_word(chance: Random) -> str:
    if chance.random() < 0.5:
        return _invented_word(chance)
    return str(chance.choice(_REQUESTS["fillers"]))


def _invented_word(chance: Random) -> str:
    pools = (ascii_lowercase, "aeiou", "bcdghklmnnprrsstv")
    return "".join(chance.choice(chance.choice(pools)) for _ in range(chance.randint(2, 10)))


def _value(key: str, split: str, chance: Random) -> str | int:
    if key in ("city", "start", "end"):
        return _city(split, chance)
    while True:
        value = _code_or_number(key, chance)
        if _SPLIT_BY_PLACE[zlib.crc32(str(value).encode()) % 6] == split:
            return value


def _city(split: str, chance: Random) -> str:
    if split != "train":
        return str(chance.choice(_REQUESTS["cities"][split]))
    words = 2 if chance.random() < 0.15 else 1
    name = " ".join(_invented_word(chance) for _ in range(words)).title()
    return _city(split, chance) if name in _REAL_CITIES else name


def _code_or_number(key: str, chance: Random) -> str | int:
    letters = "".join(chance.choices(ascii_uppercase, k=chance.randint(3, 4)))
    if key == "symbol":
        return letters
    if key == "order":
        return f"{letters[:2]}-{chance.randint(1000, 99999)}"
    return chance.randrange(10 ** chance.randint(2, 5))
