"""Writes `api.md` from the docstrings: `python docs/write_api.py`. A test keeps it current."""

import inspect
import re
from importlib import import_module
from pathlib import Path

PAGE = Path(__file__).with_name("api.md")
#: Each public class or function, with the methods that are listed under it.
PUBLIC = {
    "experiments.train": "",
    "experiments.evaluate": "",
    "experiments.predict": "",
    "experiments.export": "",
    "tools.load_tool": "",
    "tools.PretrainedModule": "from_pretrained save_pretrained push_to_hub",
    "tools.Investigator": "from_foundation forward predict_batch loss new_session propose verify "
    "investigate",
    "tools.Decision": "",
    "tools.Planner": "loss new_executor",
    "tools.Chatbot": "from_foundation forward generate_batch loss_batch new_session",
    "tools.Scene": "from_foundation forward predict_batch loss",
    "agent.Agent": "from_foundation predict_batch loss",
    "training.Trainer": "from_tool capture step fit save_checkpoint load_checkpoint",
    "training.load_experience": "",
    "training.evaluate_calibration": "",
    "training.fit_threshold": "",
}


def described(name, function):
    signature = inspect.signature(function)
    parameters = [
        one.replace(annotation=one.empty)
        for one in signature.parameters.values()
        if one.name != "self"
    ]
    call = signature.replace(parameters=parameters, return_annotation=signature.empty)
    text, _, arguments = inspect.cleandoc(function.__doc__).partition("\n\nArgs:\n")
    listed = re.sub(r"^    ([\w, ]+):", r"- `\1`:", arguments, flags=re.M).replace(" " * 8, "  ")
    return "\n\n".join(filter(None, [f"`{name}{call}`", text, listed]))


def page():
    parts = [
        "# API reference",
        "This page is generated from the docstrings by `docs/write_api.py`.",
    ]
    for path, methods in PUBLIC.items():
        module, name = path.split(".")
        found = getattr(import_module(f"tensorcode.{module}"), name)
        parts.append(f"## tensorcode.{path}")
        is_class = inspect.isclass(found)
        parts.append(inspect.cleandoc(found.__doc__) if is_class else described(name, found))
        for method in methods.split():
            call = "tool" if method == "forward" else method
            parts += [f"### {name}.{method}", described(call, getattr(found, method))]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
