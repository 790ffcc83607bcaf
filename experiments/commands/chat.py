"""`tensorcode chat`: talk to a Chatbot, and keep corrections as training records."""

import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import torch
from omegaconf import DictConfig

from tensorcode import checks
from tensorcode.errors import InputError
from tensorcode.tools.chat_session import ChatSession
from tensorcode.tools.chatbot import Chatbot
from tensorcode.tools.cognition.chat import CognitiveChatSession

from ..configuration.settings import resolved
from ..processes.failures import explanation
from . import chat_evidence
from .chat_evidence import SourceList
from .corrections import Corrections
from .documents import open_documents

_HELP = "/correct TEXT stores the right reply, /reset starts again, /quit or Ctrl-D leaves."
# A model's or a document's text must not be able to steer the terminal.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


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
    open_documents(bot, settings["documents"])
    chat = _Chat(session, corrections, settings["artifact"])
    chat.help()
    for line in _lines():
        try:
            chat.answer(line)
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


@dataclass
class _Chat:
    session: ChatSession
    corrections: Corrections
    artifact: str
    sources: SourceList = field(default_factory=SourceList)

    def help(self) -> None:
        _say(f"{_HELP} {chat_evidence.HELP}" if self.session.bot.investigator else _HELP)

    def answer(self, line: str) -> None:
        session, (command, _, rest) = self.session, line.partition(" ")
        if command == "/correct":
            self.corrections.add(session, rest.strip())
            _say(f"Stored in {self.corrections.path}. To train on it:")
            _say(f"    {self.corrections.training_command(session, self.artifact)}")
        elif command in chat_evidence.COMMANDS:
            if not isinstance(session, CognitiveChatSession):
                raise InputError("only a Chatbot with cognition takes evidence")
            _print_lines(self.sources.run(session, command, rest.strip()))
        elif line == "/reset":
            session.reset()
            self.sources = SourceList()
        elif re.fullmatch(r"/[a-z]+", line):
            self.help()
        else:
            self._reply(line)

    def _reply(self, line: str) -> None:
        self.session(line, on_text=lambda text: print(_CONTROLS.sub("", text), end="", flush=True))
        print(flush=True)
        result = self.session.last_result or {}
        if self.session.bot.investigator:
            _print_lines(self.sources.explanation(result))
        if result["input_truncated"]:
            _say("(The model saw only part of this conversation.)")
        if result.get("source_truncation"):
            _say("(The model saw only part of a long source.)")


def _print_lines(lines: list[str]) -> None:
    for line in lines:
        print(_CONTROLS.sub("", line), flush=True)


def _say(note: str) -> None:
    print(note, file=sys.stderr)
