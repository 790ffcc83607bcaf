"""Which job goes to which format. It imports nothing heavy, as runs are checked up front."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from tensorcode import checks
from tensorcode.errors import InputError

if TYPE_CHECKING:
    from .target import Target

_RANKERS = ("investigator", "decision", "planner", "reranker")
#: By format and job, the module here whose `target(module, settings)` exports it.
_MODULES = {
    "onnx": dict.fromkeys(_RANKERS, "onnx.rankers")
    | {"verifier": "onnx.verifier", "retrieval": "onnx.encoder", "scene": "onnx.images"},
    "transformers": dict.fromkeys(("chatbot", "preferences", "agent"), "chat_model")
    | {"verifier": "verifier"},
    "sentence_transformers": {"retrieval": "encoder"},
}
_LIBRARIES = {
    "onnx": ("onnx", "onnxruntime", "onnxscript"),
    "transformers": (),
    "sentence_transformers": ("sentence_transformers",),
}
_NO_FORMAT = {
    "cognition": "it is a program over several models. Export its parts from the artifacts that "
    "trained them, with tool=retrieval and tool=verifier",
    "generator": "its workspace feeds the decoder, and no standard model has a place for that",
}


def require_libraries(format_: object, *more: str) -> None:
    needed = *_LIBRARIES[checks.choice(format_, "format", _LIBRARIES)], *more
    if missing := [name for name in needed if not find_spec(name)]:
        raise InputError(
            f"format={format_} needs {', '.join(missing)}: "
            "pip install 'tensorcode-lightning[export]'"
        )


def require_possible(job: str, format_: str, quantize: str | None, adapter: bool = False) -> None:
    require_libraries(format_, *["peft"] * adapter)
    if checks.choice(quantize, "quantize", (None, "int8")) and format_ != "onnx":
        raise InputError("quantize=int8 is for the onnx format only")
    if job not in _MODULES[format_]:
        others = " or ".join(name for name, jobs in _MODULES.items() if job in jobs)
        reason = f"that format has no model of its kind. Choose {others}" if others else None
        reason = reason or _NO_FORMAT.get(job, "exports know only the tools of this package")
        raise InputError(f"tool={job} cannot be exported as {format_}: {reason}")
    if adapter and _MODULES[format_][job] != "chat_model":
        raise InputError("adapter=true is for decoders in the transformers format only")


def target_for(module: object, job: str, format_: str, settings: object) -> "Target":
    found: Target = import_module(f".{_MODULES[format_][job]}", __package__).target(
        module, settings
    )
    return found
