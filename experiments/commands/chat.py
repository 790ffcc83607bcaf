"""`tensorcode chat`: talk to a Chatbot, and keep corrections as training records."""

import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import torch
from omegaconf import DictConfig

from tensorcode import checks
from tensorcode.errors import InputError
from tensorcode.tools.chat_session import ChatSession
from tensorcode.tools.chatbot import Chatbot
from tensorcode.tools.cognition import Evidence
from tensorcode.tools.cognition.chat import CognitiveChatSession

from ..configuration.settings import resolved
from ..processes.failures import explanation

_HELP = "/correct TEXT stores the right reply, /reset starts again, /quit or Ctrl-D leaves."
# A model's text must not be able to steer the terminal.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_UNTAUGHT = {"assistant": {"weight": 0}}


class Corrections:
    """A JSON-lines file of OpenAI conversations in which only the corrected reply is taught."""

    def __init__(self, path: Path, source: str) -> None:
        self.path = path
        self.source = checks.text(source, "source")
        self._latest: tuple[object, bytes] = None, b""

    def add(self, session: ChatSession, reply: str) -> None:
        """A second correction of the same reply takes the place of the first."""
        if not session.history:
            raise InputError("there is no reply to correct yet")
        line = self._line(session, checks.text(reply, "the correction"))
        receipt, previous = self._latest
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("ab+") as file:
            start = file.seek(max(file.tell() - max(len(previous), 1), 0))
            tail = file.read()
            if previous and receipt is session.last_result and tail == previous:
                file.truncate(start)
            file.write(line if tail[-1:] in b"\n" else b"\n" + line)
            file.flush()
            os.fsync(file.fileno())
        self._latest = session.last_result, line
        session.correct(reply)

    def _line(self, session: ChatSession, reply: str) -> bytes:
        *earlier, _ = session.history
        context = [{"role": "system", "text": session.system or ""}, *earlier]
        messages = [
            {"role": m["role"], "content": m["text"]} | _UNTAUGHT.get(m["role"], {})
            for m in context
            if m["text"].strip()
        ]
        messages.append({"role": "assistant", "content": reply})
        record = {"messages": messages, "source": self.source}
        return json.dumps(record, ensure_ascii=False).encode() + b"\n"


def run(config: DictConfig) -> None:
    settings = resolved(config)
    corrections = Corrections(Path(settings["corrections"]).expanduser(), settings["source"])
    bot = Chatbot.from_pretrained(settings["artifact"], device=_device(settings["device"]))
    session = bot.new_session(system=settings["system"])
    saved = settings["session"] and Path(settings["session"]).expanduser()
    if saved and saved.resolve() == corrections.path.resolve():
        raise InputError("session and corrections must be different files")
    if saved and saved.exists():
        session.load(saved)
    _say(_HELP + " /evidence TEXT gives it a source to answer from." * bool(bot.investigator))
    for line in _lines():
        try:
            _answer(line, session, corrections)
        except (InputError, OSError) as error:
            if not sys.stdin.isatty():  # nobody is there to try again
                raise
            _say(f"error: {explanation(error)}")
        if saved:
            session.save(saved)


def _device(wanted: object) -> str:
    name = checks.choice(wanted, "device", ("auto", "cpu", "cuda"))
    has_gpu = torch.cuda.is_available()
    if name == "cuda" and not has_gpu:
        raise InputError("no CUDA GPU is available. Set device=cpu, or leave it unset.")
    return "cuda" if has_gpu and name != "cpu" else "cpu"


def _lines() -> Iterator[str]:
    if sys.stdin.isatty():
        with suppress(ImportError):
            import readline  # noqa: F401 (gives `input` line editing)
    while True:
        try:
            line = input("> " if sys.stdin.isatty() else "").strip()
        except EOFError:
            return
        except UnicodeDecodeError as error:
            raise InputError(f"the input is not {error.encoding} text") from None
        if line in ("/quit", "/exit"):
            return
        if line:
            yield line


def _answer(line: str, session: ChatSession, corrections: Corrections) -> None:
    command, _, rest = line.partition(" ")
    if command == "/correct":
        corrections.add(session, rest.strip())
        _say(f"Stored in {corrections.path}.")
    elif command == "/evidence":
        if not isinstance(session, CognitiveChatSession):
            raise InputError("only a Chatbot with cognition takes evidence")
        name = f"typed-{session.cognitive_state.revision}"
        session.mind.ingest([Evidence(name, rest.strip(), "terminal")])
    elif line == "/reset":
        session.reset()
    elif re.fullmatch(r"/[a-z]+", line):
        _say(_HELP)
    else:
        session(line, on_text=lambda text: print(_CONTROLS.sub("", text), end="", flush=True))
        print(flush=True)
        if session.last_result and session.last_result["input_truncated"]:
            _say("(The model saw only part of this conversation.)")


def _say(note: str) -> None:
    print(note, file=sys.stderr)
