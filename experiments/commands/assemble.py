"""`tensorcode assemble`: make a cognitive Chatbot from pretrained or trained parts."""

from pathlib import Path

from omegaconf import DictConfig

from tensorcode import checks
from tensorcode.errors import InputError
from tensorcode.tools.assembly import assemble

from ..configuration.settings import resolved
from .printed_commands import command_line

_PARTS = ("foundation", "retriever", "verifier", "writer")


def run(config: DictConfig) -> None:
    settings = resolved(config)
    output = Path(checks.text(settings["output"], "output")).expanduser()
    if output.exists() and (output.is_file() or any(output.iterdir())):
        raise InputError(f"output {output} is not empty; name a new folder")
    bot = assemble(
        **{name: checks.text(settings[name], name) for name in _PARTS},
        reranker=settings["reranker"],
        screening={"max_passages": checks.integer(settings["max_passages"], "max_passages")},
    )
    folder = bot.save_pretrained(output)
    print(f"Artifact: {folder}\nAsk it about your files with:")
    print(f"    {command_line('chat', {'artifact': folder, 'documents': 'FOLDER'})}")
