"""The functions that an agent may call."""

import inspect
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from types import NoneType, UnionType
from typing import Any, Literal, NamedTuple, Union, get_args, get_origin

from tensorcode import checks
from tensorcode.agent.calls import parse_arguments, read_json_value, tool_name
from tensorcode.checks import Json
from tensorcode.errors import InputError

_JSON_TYPES = {int: "integer", float: "number", bool: "boolean", list: "array", dict: "object"}
_ARGUMENT_LINE = re.compile(r"^ +(\w+)(?: \(.*?\))?: +(.+)$", re.MULTILINE)


@dataclass(frozen=True)
class Tool:
    """`function` is given the call's argument text. `from_function` makes one that names them."""

    name: str
    description: str
    function: Callable[[str], object]
    #: Argument names, for the description that a model reads.
    parameters: Sequence[str] = ()
    #: Their JSON schema, for a model with a call format of its own. Without it, they are texts.
    schema: Json | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        tool_name(self.name)
        _require_plain(self.function)

    @classmethod
    def from_function(cls, function: Callable[..., object]) -> "Tool":
        """Name, description and typed keyword arguments come from the function itself."""
        _require_plain(function)
        signature = inspect.signature(function, eval_str=True)
        for item in signature.parameters.values():
            if item.kind not in (item.POSITIONAL_OR_KEYWORD, item.KEYWORD_ONLY):
                raise InputError(f"a tool's arguments are passed by name, so it cannot take {item}")
        summary = (inspect.getdoc(function) or "").partition("\n")[0]
        call = partial(_call_with_keywords, function, signature)
        names = tuple(signature.parameters)
        return cls(function.__name__, summary, call, names, _schema(function, signature))

    def as_json(self) -> Json:
        """As training files and chat templates describe a tool."""
        texts = {"type": "object", "properties": {n: {"type": "string"} for n in self.parameters}}
        schema = self.schema or texts
        return {"name": self.name, "description": self.description, "parameters": schema}


class Observation(NamedTuple):
    text: str
    ok: bool


class ToolRegistry:
    def __init__(self, tools: Iterable[Tool | Callable[..., object]] = ()) -> None:
        self._tools: dict[str, Tool] = {}
        for tool in tools:
            self.register(tool)

    def __len__(self) -> int:
        return len(self._tools)

    def __iter__(self) -> Iterator[Tool]:
        return iter(self._tools.values())

    def __contains__(self, name: object) -> bool:
        return name in self._tools

    def register(self, tool: Tool | Callable[..., object]) -> None:
        if not isinstance(tool, Tool):
            tool = Tool.from_function(tool)
        if tool.name in self:
            raise InputError(f"a tool named {tool.name!r} is already registered")
        self._tools[tool.name] = tool

    def describe(self) -> str:
        return describe_tools((tool.name, tool.description, tool.parameters) for tool in self)

    def call(self, name: str, args: str = "") -> Observation:
        """Run a tool. Whatever goes wrong comes back as text for the model to read."""
        if name not in self:
            known = ", ".join(self._tools) or "none"
            return Observation(f"Error: unknown tool {name!r:.80}; available: {known}", False)
        try:
            result = self._tools[name].function(args)
            is_json = isinstance(result, dict | list)
            text = json.dumps(result, ensure_ascii=False, default=str) if is_json else str(result)
            ok = True
        except InputError as error:
            text, ok = f"Error: {error}", False
        except (Exception, SystemExit) as error:  # argparse, for one, exits on bad arguments
            text, ok = f"Error: {type(error).__name__}: {error}", False
        # Replacing lone surrogates keeps the text fit for any tokenizer or file.
        return Observation(text.encode(errors="replace").decode(), ok)


def describe_tools(tools: Iterable[tuple[str, str, Sequence[str]]]) -> str:
    """From each tool's name, description and argument names."""
    lines = ["Available tools:"]
    for name, description, parameters in tools:
        heading = f"{name}({', '.join(parameters)})" if parameters else name
        lines.append(f"  - {heading}: {description}" if description else f"  - {heading}")
    return "\n".join(lines)


def _schema(function: Callable[..., object], signature: inspect.Signature) -> Json:
    """Arguments are described by `name: text` lines in the docstring, as under `Args:`."""
    described = dict(_ARGUMENT_LINE.findall(inspect.getdoc(function) or ""))
    properties = {
        name: _type_of(item.annotation)
        | ({"description": described[name]} if name in described else {})
        for name, item in signature.parameters.items()
    }
    required = [name for name, item in signature.parameters.items() if item.default is item.empty]
    return {"type": "object", "properties": properties} | (
        {"required": required} if required else {}
    )


def _type_of(annotation: Any) -> Json:
    kind, options = get_origin(annotation) or annotation, get_args(annotation)
    if kind in (Union, UnionType):
        own = _type_of(next(option for option in options if option is not NoneType))
        return own | ({"nullable": True} if NoneType in options else {})
    if kind is Literal:
        return _type_of(type(options[0])) | {"enum": list(options)}
    items = {"items": _type_of(options[0])} if kind is list and options else {}
    return {"type": _JSON_TYPES.get(kind, "string")} | items


def _require_plain(function: object) -> None:
    if not callable(function) or inspect.iscoroutinefunction(function):
        raise checks.refusal("a tool", "a function that is not async", function)


def _call_with_keywords(
    function: Callable[..., object], signature: inspect.Signature, args: str
) -> object:
    parameters = signature.parameters
    required = [name for name, item in parameters.items() if item.default is item.empty]
    given = checks.fields(parse_arguments(args), "the call", required, parameters)
    return function(
        **{name: _typed(text, parameters[name].annotation, name) for name, text in given.items()}
    )


def _typed(text: str, annotation: Any, name: str) -> Any:
    """An argument as its annotation asks: text unless that names a JSON type or a Literal."""
    kind, options = get_origin(annotation) or annotation, get_args(annotation)
    if kind in (Union, UnionType):
        if text == "null" and NoneType in options:
            return None
        return _typed(text, next(option for option in options if option is not NoneType), name)
    if kind is Literal:
        return checks.choice(_typed(text, type(options[0]), name), name, options)
    if kind not in (int, float, bool, list, dict):
        return text
    value = read_json_value(text, name)
    if kind is float:
        return checks.number(value, name)
    if type(value) is not kind:
        raise checks.refusal(name, f"of type {kind.__name__}", value)
    return value
