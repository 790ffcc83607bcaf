"""One piece of sourced feedback, and the file that holds it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.files import PathLike, blaming, read_json, write_text
from tensorcode.tools.base import PretrainedModule
from tensorcode.training.signature import abridged, require_same
from tensorcode.training.values import decode, encode

FORMAT = "tensorcode.experience"
VERSION = 1
LOSS = "tool_objective"

#: `Trainer.operations`: the tool, under the key "objective".
Operations = Mapping[str, PretrainedModule]


@dataclass(frozen=True, eq=False)
class Supervision:
    target: Any
    source: str
    loss: str = LOSS


@dataclass(frozen=True, eq=False)
class Experience:
    """The arguments of a tool's objective, and who gave the targets."""

    inputs: Any
    targets: Any
    source: str
    #: The abridged `config` of the capturing tool and, where it is known, its class as `tool`.
    captured_by: Json = field(repr=False)

    @property
    def supervisions(self) -> list[Supervision]:
        return [Supervision(self.targets, self.source)]

    def require_tool(self, signature: Json) -> None:
        require_same(self.captured_by, {key: signature[key] for key in self.captured_by})

    def save(self, path: PathLike, *, operations: Operations, release: bool = False) -> None:
        """Write atomically. `release` has no effect, as no activations are kept."""
        with blaming("the experience"):
            self.require_tool(signature_of(_tool_in(operations)))
        arguments = {"inputs": {"kind": "input", "key": 0}, "targets": {"kind": "input", "key": 1}}
        targets, output = encode(self.targets), {"kind": "output", "call": 0, "path": []}
        stored = {
            "format": FORMAT,
            "version": VERSION,
            "operations": {"objective": {"configuration": {"config": self.captured_by}}},
            "inputs": {"0": encode(self.inputs), "1": targets},
            "calls": [{"operation": "objective", "value": {"kind": "dict", "children": arguments}}],
            "supervisions": [
                {"source": self.source, "target": targets, "loss": LOSS, "output": output}
            ],
        }
        write_text(path, json.dumps(stored, allow_nan=False))


def signature_of(tool: PretrainedModule) -> Json:
    return {"tool": type(tool).__name__, "config": abridged(tool.configuration())}


def load_experience(path: PathLike, *, operations: Operations) -> Experience:
    """Read an experience for a trainer. Other weights are fine; another configuration is not.

    Args:
        path: A file from `Experience.save`.
        operations: The trainer's `operations`.
    """
    signature = signature_of(_tool_in(operations))
    experience = read_experience(path)
    with blaming(path):
        experience.require_tool(signature)
    return experience


def read_experience(path: PathLike) -> Experience:
    """Read an experience file of this package or of `tensorcode` 0.4, whatever tool made it."""
    stored = read_json(path)
    with blaming(path):
        checks.choice(_at(stored, "format"), "format", [FORMAT])
        checks.choice(_at(stored, "version"), "version", [VERSION])
        (feedback,) = checks.items(_at(stored, "supervisions"), "supervisions", 1, 1)
        checks.choice(_at(feedback, "loss"), "loss", [LOSS])
        calls = checks.items(_at(stored, "calls"), "calls", 1)
        call = calls[checks.integer(_at(feedback, "output.call"), "output.call", 0, len(calls) - 1)]
        checks.choice(_at(call, "operation"), "the supervised operation", ["objective"])
        arguments = _assemble(_at(call, "value"), checks.fields(_at(stored, "inputs"), "inputs"))
        return Experience(
            _at(arguments, "inputs"),
            decode(_at(feedback, "target")),
            checks.text(_at(feedback, "source"), "source"),
            _stored_signature(_at(stored, "operations.objective.configuration.config")),
        )


def _tool_in(operations: Operations) -> PretrainedModule:
    tool = operations.get("objective") if isinstance(operations, Mapping) else None
    if not isinstance(tool, PretrainedModule):
        raise checks.refusal("operations", "the `operations` of a Trainer", operations)
    return tool


def _at(stored: Any, path: str) -> Any:
    for key in path.split("."):
        if not isinstance(stored, dict) or key not in stored:
            raise InputError(f"this is not an experience: the field {path} is missing")
        stored = stored[key]
    return stored


def _stored_signature(stored: Any) -> Json:
    stored = checks.fields(stored, "the stored configuration")
    config = abridged(_at(stored, "model" if "model" in stored else "config"))
    return {"config": config} | ({"tool": stored["tool"]} if "tool" in stored else {})


def _assemble(tree: Any, leaves: Json) -> Any:
    @cache  # a file may name one large value many times
    def leaf(key: int) -> Any:
        return decode(_at(leaves, str(key)))

    def build(node: Any) -> Any:
        kind = checks.choice(_at(node, "kind"), "kind", ("input", "dict", "list", "tuple"))
        if kind == "input":
            return leaf(checks.integer(_at(node, "key"), "key", 0))
        children = _at(node, "children")
        if kind == "dict":
            return {key: build(v) for key, v in checks.fields(children, "children").items()}
        return (tuple if kind == "tuple" else list)(map(build, checks.items(children, "children")))

    return build(tree)
