"""One conversation with a Chatbot. Sessions share the weights and nothing else."""

import re
from typing import Any, Self

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.files import PathLike, blaming, read_json, write_json
from tensorcode.tools.text_writer import OnText, TextWriter

_ROLES = ("user", "assistant")


class ChatSession:
    """Call it with a message to get the reply. A turn that fails changes nothing."""

    file_format = 1
    file_fields: tuple[str, ...] = ("format", "model", "history")

    def __init__(self, bot: TextWriter, system: str | None = None) -> None:
        self.bot = bot
        self._system = system if system is None else checks.text(system, "system")
        self._history: list[Json] = []
        self.last_result: Json | None = None

    @property
    def system(self) -> str | None:
        """Its own, or else the one that the model was trained with."""
        return self._system or self.bot.system

    @system.setter
    def system(self, text: str | None) -> None:
        self._system = text

    @property
    def history(self) -> tuple[Json, ...]:
        return tuple(dict(message) for message in self._history)

    def __call__(self, value: Any, *, on_text: OnText | None = None) -> str:
        """`on_text` is given the reply piece by piece, as it is written."""
        question = self._next_message(checks.text(value, "the message"))
        system = [{"source_id": "system", "role": "system", "text": self.system}]
        (prompt,) = self.bot.chat_prompts([[*system * bool(self.system), *self._history, question]])
        reply = self.bot.reply(prompt.tokens.ids, on_text)
        evidence = self.bot.seen_messages(prompt)
        receipt = {
            "text": reply,
            "source_ids": [message["source_id"] for message in evidence],
            "evidence": evidence,
            "input_truncated": prompt.tokens.cut,
        }
        self.commit(value, receipt)
        return reply

    def commit(self, question: str, receipt: Json) -> None:
        """Add an exchange whose reply is `receipt["text"]`."""
        self._history.append(self._next_message(question))
        self._history.append(self._next_message(receipt["text"]))
        del self._history[: -2 * self.bot.config["max_turns"]]
        self.last_result = receipt

    def correct(self, reply: str) -> None:
        """Replace the latest reply, so that the conversation goes on from the right one."""
        if not self._history:
            raise InputError("there is no reply to correct yet")
        self._history[-1]["text"] = checks.text(reply, "the correction")

    def _next_message(self, text: str) -> Json:
        number = _turn_number(self._history[-1]["source_id"]) + 1 if self._history else 0
        return {"source_id": f"turn-{number}", "role": _ROLES[number % 2], "text": text}

    def reset(self) -> None:
        self._history, self.last_result = [], None

    def new_episode(self) -> Any:
        raise InputError("new_episode needs a Chatbot with cognition; reset() clears this chat")

    def rebuild_memory(self) -> Any:
        raise InputError("rebuild_memory needs a Chatbot with cognition and memory")

    def snapshot(self) -> Json:
        return {"format": self.file_format, "model": self.bot.fingerprint, "history": self.history}

    def save(self, path: PathLike) -> None:
        write_json(path, self.snapshot())

    def load(self, path: PathLike) -> Self:
        stored = read_json(path)
        with blaming(path):
            stored = checks.fields(stored, "the session", ["format"])
            checks.choice(stored["format"], "format", [self.file_format])
            checks.fields(stored, "the session", self.file_fields, ())
            if stored["model"] not in self.bot.known_fingerprints():
                raise InputError(
                    "it was saved by a Chatbot with another configuration: "
                    f"model is {stored['model']!r:.70}, not {self.bot.fingerprint!r}"
                )
            history = _checked_history(stored["history"], self.bot.config["max_turns"])
            self.restore(stored)
        self._history, self.last_result = history, None
        return self

    def restore(self, stored: Json) -> None:
        """Take up, all or nothing, what a subclass adds to the snapshot."""


def _turn_number(source_id: object) -> int:
    match = isinstance(source_id, str) and re.fullmatch("turn-([0-9]{1,18})", source_id)
    if not match:
        raise checks.refusal("source_id", "like 'turn-0'", source_id)
    return int(match[1])


def _checked_history(value: object, max_turns: int) -> list[Json]:
    history = [
        checks.fields(message, f"history[{index}]", ("source_id", "role", "text"), ())
        for index, message in enumerate(checks.items(value, "history", maximum=2 * max_turns))
    ]
    first = _turn_number(history[0]["source_id"]) if history else 0
    if first % 2 or len(history) % 2:
        raise InputError("history must hold whole user and assistant pairs, from an even turn")
    for index, message in enumerate(history):
        field, text = f"history[{index}]", message["text"]
        checks.choice(message["source_id"], f"{field}.source_id", [f"turn-{first + index}"])
        checks.choice(message["role"], f"{field}.role", [_ROLES[index % 2]])
        if not (index % 2 and isinstance(text, str) and not text.strip()):  # a reply may be blank
            checks.text(text, f"{field}.text")
    return history
