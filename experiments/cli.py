"""The `tensorcode` command. Nothing heavy is imported until the arguments are known to be good."""

import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NamedTuple

from tensorcode import __version__
from tensorcode.errors import InputError


class Command(NamedTuple):
    """`conf/<name>.yaml` holds its settings, and `run(config)` in `module` does the work."""

    module: str
    arguments: str
    summary: str


COMMANDS = {
    "train": Command(
        "commands.train", "tool=TOOL data.train=FILE [data.test=FILE]", "train, evaluate and export"
    ),
    "ablate": Command(
        "commands.ablate",
        "tool=TOOL data.train=FILE [ablation=NAME] [seeds=[1,2,3]]",
        "find what helps",
    ),
    "inspect": Command(
        "commands.inspect", "[tool=TOOL] data.train=FILE", "show how the data is read"
    ),
    "evaluate": Command("commands.evaluate", "artifact=DIR data.test=FILE", "measure an artifact"),
    "predict": Command(
        "commands.predict", "artifact=DIR input=FILE output=FILE", "predict for each record"
    ),
    "compare": Command(
        "commands.compare", "baseline=DIR candidate=DIR data.test=FILE", "see which is better"
    ),
    "review": Command(
        "commands.review",
        "artifact=DIR input=FILE output=FILE.csv [count=100]",
        "list the rows that are most worth checking or labelling",
    ),
    "export": Command(
        "commands.export",
        "artifact=DIR format=FORMAT output=DIR [quantize=int8] [data.test=FILE]",
        "write a model as onnx, transformers or sentence_transformers",
    ),
    "validate": Command(
        "commands.validate", "artifact=DIR", "check that an artifact is whole and runs"
    ),
    "push": Command("commands.push", "artifact=DIR repo_id=NAME", "upload an artifact to the Hub"),
    "assemble": Command(
        "commands.assemble", "output=DIR", "make a Chatbot that answers from your documents"
    ),
    "chat": Command(
        "commands.chat", "artifact=DIR [documents=FOLDER]", "talk to a Chatbot and correct it"
    ),
    "benchmark": Command("benchmarks.run", "data_dir=DIR", "time each tool beside its peers"),
}


def help_text() -> str:
    lines = (
        f"  {name:<9} {command.summary}\n  {'':<9}   {command.arguments}"
        for name, command in COMMANDS.items()
    )
    return (
        "usage: tensorcode COMMAND [key=value ...]\n\n"
        + "\n".join(lines)
        + "\n\nTools: investigator, decision, planner, retrieval, verifier, chatbot, scene, agent,"
        "\n       generator, cognition."
        "\n`tensorcode train` alone runs the offline quickstart; `-m key=a,b` runs a sweep."
        "\n`tensorcode train --config RUN/config.yaml output_dir=DIR` repeats a run."
        "\n`tensorcode COMMAND --help` lists every setting."
    )


def main(argv: Sequence[str] | None = None) -> None:
    name, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if name in ("-h", "--help", "help", "--version"):
        print(__version__ if name == "--version" else help_text())
        return
    from .processes.failures import explained
    from .processes.interpreter import tune_interpreter

    if argv is None:  # else the process is the caller's
        tune_interpreter()

    with explained():
        if name not in COMMANDS:
            raise InputError(f"{name!r} is not a command; choose from {', '.join(COMMANDS)}")
        from .configuration.invocation import Invocation

        invocation = Invocation.parse(name, arguments)
        if invocation.shows_settings:
            print(f"usage: tensorcode {name} {COMMANDS[name].arguments}\n\n{invocation.settings()}")
        elif invocation.sweep:
            import_module(".commands.sweep", __package__).run(invocation)
        elif name == "ablate":  # it composes a configuration for each of its jobs
            import_module(".commands.ablate", __package__).run(invocation)
        else:
            config = invocation.compose()
            import_module(f".{COMMANDS[name].module}", __package__).run(config)
