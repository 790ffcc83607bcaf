"""The corrections of a chat, as a file to train on."""

import json
import os
from itertools import count
from pathlib import Path

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.text.claims import statement
from tensorcode.text.cues import asks_yes_or_no
from tensorcode.text.prompts import UNANSWERABLE
from tensorcode.text.quotes import occurrences
from tensorcode.tools.chat_session import ChatSession
from tensorcode.tools.cognition import corrections

from ..configuration.stored_config import read_config
from .printed_commands import command_line

_UNTAUGHT = {"assistant": {"weight": 0}}


class Corrections:
    """JSON lines: OpenAI conversations, or with cognition, questions with their evidence."""

    def __init__(self, path: Path, source: str) -> None:
        self.path = path
        self.source = checks.text(source, "source")
        self._latest: tuple[object, bytes] = None, b""

    def add(self, session: ChatSession, reply: str) -> None:
        """A second correction of the same reply takes the place of the first."""
        if not session.history:
            raise InputError("there is no reply to correct yet")
        layout = _question if session.bot.investigator else _conversation
        record = layout(session, checks.text(reply, "the correction")) | {"source": self.source}
        line = json.dumps(record, ensure_ascii=False).encode() + b"\n"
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

    def training_command(self, session: ChatSession, artifact: str) -> str:
        """With the data that the artifact's run was given, so that it is not forgotten."""
        folders = (Path("runs", f"corrected-{number}") for number in count(1))
        earlier, tool = (
            Path(artifact).expanduser(),
            "cognition" if session.bot.investigator else "chatbot",
        )
        settings: dict[str, str | Path | list[Path]] = {
            "tool": tool,
            "init_from": earlier if earlier.exists() else artifact,
            "output_dir": next(folder for folder in folders if not folder.exists()),
        }
        if data := _data_of_run(earlier.absolute().parent / "config.yaml", tool):
            settings |= data | {
                "data.train": list(dict.fromkeys([*data["data.train"], self.path.absolute()]))
            }
        else:  # every correction is to be learnt, so none is held out
            settings |= {"data.train": self.path, "data.val": self.path, "allow_forgetting": "true"}
        return command_line("train", settings)


def _data_of_run(config: Path, tool: str) -> dict[str, list[Path]]:
    """Empty unless the run was of this tool, and its training files are still there."""
    stored: Json = read_config(config) if config.is_file() else {"job": None}
    found = {}
    for split in ("train", "val", "test") if stored["job"] == tool else ():
        names = stored["data"].get(split) or []
        paths = [
            Path(str(name)).absolute() for name in (names if isinstance(names, list) else [names])
        ]
        if paths and all(map(os.path.exists, paths)):
            found[f"data.{split}"] = paths
    return found if "data.train" in found else {}


def _conversation(session: ChatSession, reply: str) -> Json:
    """Only the corrected reply is taught."""
    *earlier, _ = session.history
    context = [{"role": "system", "text": session.system or ""}, *earlier]
    messages = [
        {"role": m["role"], "content": m["text"]} | _UNTAUGHT.get(m["role"], {})
        for m in context
        if m["text"].strip()
    ]
    return {"messages": [*messages, {"role": "assistant", "content": reply}]}


def _question(session: ChatSession, reply: str) -> Json:
    """A reader must not learn to make answers up, so one that no source holds is its own source."""
    question = session.history[-2]["text"]
    used = session.last_result["cognition"]["evidence"] if session.last_result else []
    sources = [
        {"source_id": record["id"], "text": record["text"]}
        for record in used
        if record["source_id"] != corrections.SOURCE
    ]
    if reply != UNANSWERABLE and not asks_yes_or_no(question):
        sources = [source for source in sources if occurrences(reply, source["text"])]
    if reply != UNANSWERABLE and not sources:
        sources = [{"source_id": corrections.SOURCE, "text": statement(question, reply)}]
    return {"question": question, "evidence": sources, "target": reply}
