"""From command-line arguments to a checked Hydra configuration."""

import argparse
import json
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from hydra import compose, initialize_config_module
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError, NotFoundError

from .stored_config import literal, overlay, read_config

CONFIG_PACKAGE = "tensorcode.conf"
_GROUPS = ("callbacks", "data", "experiment", "logger", "tool", "trainer")
# Values that are names and not Hydra expressions: `é`, `(`, `=` or `1e5` in them is just text.
_NAMES = re.compile(
    r"output_dir|artifact|input|output|foundation|foundation_revision|revision|init_from|teacher"
    r"|repo_id|commit_message|data_dir|reference|base"
    r"|documents|encoder|verifier|retriever|reranker|writer"
    r"|corrections|session|source|system|prompts\..+"
    r"|data\.(train|val|test|cache_dir|columns\..+|header|encoding|sheet|ignore_columns)"
    r"|data\.(label_separator|unknown_label)|baseline|candidate"
)
# Those of them that may be a list, written as `[a,b]`.
_LISTS = re.compile(r"input|data\.(train|val|test|header|ignore_columns)")
_QUOTED = r"(['\"]).*\1"
# Mappings whose keys are the user's to choose, so that they need no `+`.
_OPEN = re.compile(
    r"(arms|gates|prompts|data\.columns|loss\.class_weights)(\..+)?"
    r"|callbacks\..+|trainer\.(profiler|plugins|strategy)\..+|trainer\.(profiler|plugins)"
)
_KEY = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_SECTIONS = re.compile(
    r"model|optimizer|loss|checkpoint|early_stopping|module|distillation|lora|mining|augment|abstain"
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> Any:
        raise InputError(f"{message}. Settings are written as key=value; see --help")


@dataclass(frozen=True)
class Invocation:
    command: str
    overrides: list[str]
    sweep: bool = False
    shows_settings: bool = False

    @classmethod
    def parse(cls, command: str, arguments: Sequence[str]) -> Self:
        parser = _Parser(add_help=False)
        parser.add_argument("overrides", nargs="*")
        parser.add_argument("-m", "--multirun", action="store_true")
        parser.add_argument("-h", "--help", action="store_true")
        parser.add_argument("-c", "--cfg", choices=["job"])
        parser.add_argument("-cd", "--config-dir", type=Path)
        parser.add_argument("--config", type=Path)
        options = parser.parse_intermixed_args(arguments)
        given = dict(_split(override) for override in options.overrides)
        shows = bool(options.help or options.cfg)
        overrides = [_prepared(*_split(text), options.multirun) for text in options.overrides]
        if options.config_dir:
            folder = options.config_dir.resolve()
            if not folder.is_dir():
                raise NotFoundError(f"--config-dir {options.config_dir}: no such folder")
            overrides.append(f"hydra.searchpath=[{quoted(f'file://{folder}')}]")
            # The user's `_target_`s live beside their configuration; ours keep precedence.
            sys.path.append(str(folder.parent))
        if options.config:
            implied = cls(command, overrides)._repeating(options.config)
        else:
            implied = [] if shows and not given else _implied(command, given)
        return cls(command, implied + overrides, options.multirun, shows)

    @classmethod
    def of_keywords(cls, command: str, settings: Json) -> Self:
        """From Python: a dict stands for a group of settings, and `config_dir` for the option."""
        settings = dict(settings)
        folder = settings.pop("config_dir", None)
        overrides = [f"{key}={value}" for key, value in _flattened(settings, "")]
        return cls.parse(command, [*overrides, *([f"--config-dir={folder}"] if folder else [])])

    def _repeating(self, path: Path) -> list[str]:
        """The overrides that make a run's `config.yaml` the experiment."""
        stored = read_config(path)
        tool = f"tool={stored['job']}"
        places = [text for text in self.overrides if text.startswith("hydra.searchpath=")]
        with self._explained(places):
            defaults = OmegaConf.to_container(self._compose([tool, *places]))
        node = overlay(stored, defaults, stored)
        ConfigStore.instance().store("stored", node, "experiment", package="_global_")
        return [tool, "experiment=stored"]

    def compose(self, *more: str) -> DictConfig:
        overrides = [*self.overrides, *more]
        with self._explained(overrides):
            return self.checked(self._compose(overrides))

    def checked(self, config: DictConfig) -> DictConfig:
        """The configuration, with every interpolation known to resolve."""
        with self._explained(self.overrides):
            if missing := sorted(OmegaConf.missing_keys(config)):
                raise InputError(f"`tensorcode {self.command}` needs {missing[0]}=...")
            OmegaConf.to_container(config, resolve=True)
        return config

    def sweep_folder(self) -> Path:
        with self._hydra() as hydra:
            config = hydra.compose_config(self.command, self.overrides, RunMode.MULTIRUN)
            return Path(checks.text(config.hydra.sweep.dir, "output_dir"))

    def multirun(self, task: Callable[[DictConfig], object]) -> None:
        """What `@hydra.main` does for `-m`, without its hold on `sys.argv` and on errors."""
        with self._hydra() as hydra:
            hydra.multirun(self.command, task, self.overrides, with_log_configuration=False)

    @contextmanager
    def _hydra(self) -> Iterator[Any]:
        with (
            self._explained(self.overrides),
            initialize_config_module(CONFIG_PACKAGE, self.command, version_base="1.3"),
        ):
            yield GlobalHydra.instance().hydra

    def settings(self) -> str:
        with self._explained(self.overrides):
            return OmegaConf.to_yaml(self._compose(self.overrides))

    def _compose(self, overrides: list[str]) -> DictConfig:
        with initialize_config_module(CONFIG_PACKAGE, version_base="1.3"):
            return compose(self.command, overrides)

    @contextmanager
    def _explained(self, overrides: list[str]) -> Iterator[None]:
        try:
            yield
        except MissingConfigException as error:
            group, _, name = str(error.missing_cfg_file).rpartition("/")
            unknown_name = checks.unknown_names(group, [name], error.options or ())
            raise InputError(f"{unknown_name}. One of your own needs --config-dir") from None
        except (HydraException, OmegaConfBaseException) as error:
            if unknown := re.match(r"Could not override '([\w.]+)'", str(error)):
                raise self._unknown_key(unknown[1], overrides) from None
            raise InputError(" ".join(str(error).split("\nSee ")[0].split("\n")[:4])) from None

    def _unknown_key(self, key: str, overrides: list[str]) -> InputError:
        choices = [text for text in overrides if _split(text)[0] in (*_GROUPS, "hydra.searchpath")]
        first_of_each = [re.sub(r"^(\w+=\w+),.*", r"\1", text) for text in choices]
        node, known = self._compose(first_of_each), []
        for part in key.split("."):
            if part not in node or not isinstance(node._get_node(part), DictConfig):
                break
            node = node[part]
            known.append(part)
        names = [".".join([*known, str(name)]) for name in node if name != "_target_"]
        return checks.unknown_names("settings", [key], {*names, *([] if known else _GROUPS)})


def _split(override: str) -> tuple[str, str]:
    key, equals, value = override.partition("=")
    if not equals and not key.startswith("~"):
        raise InputError(f"{override!r} is not a setting; write it as key=value")
    return key, value


def quoted(text: str) -> str:
    """A value in Hydra's grammar that stands for exactly this text."""
    return QuotedString(literal(text), Quote.single).with_quotes()


def _flattened(settings: Json, place: str) -> Iterator[tuple[str, str]]:
    for name, value in settings.items():
        key = f"{place}{name}"
        if (
            isinstance(value, dict)
            and key != "trainer.max_time"
            and all(map(_KEY.fullmatch, map(str, value)))
        ):
            yield from _flattened(value, f"{key}.")
        else:
            # `trainer` takes any of Lightning's names, and checks them itself.
            is_open = place in ("trainer.", "logger.")
            yield (
                "++" * is_open + key,
                value if key in _GROUPS and isinstance(value, str) else _in_grammar(value),
            )


def _in_grammar(value: Any) -> str:
    if isinstance(value, dict):
        escaped = (re.sub(r"([\\()\[\]{}:=, \t])", r"\\\1", str(key)) for key in value)
        pairs = map("{}:{}".format, escaped, map(_in_grammar, value.values()))
        return "{" + ",".join(pairs) + "}"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_in_grammar, value))}]"
    if isinstance(value, str | os.PathLike):
        return quoted(os.fspath(value))
    return json.dumps(checks.plain(value, "a setting"))


def _quoted_list(match: re.Match[str]) -> str:
    items = re.findall(r"""\s*('[^']*'|"[^"]*"|[^,]*?)\s*,""", f"{match[1]}," if match[1] else "")
    return f"[{','.join(i if re.fullmatch(_QUOTED, i) else quoted(i) for i in items)}]"


def _prepared(key: str, value: str, sweep: bool) -> str:
    bare = key.lstrip("+")
    if key.startswith("~"):
        return f"{key}={value}" if value else key
    if _SECTIONS.fullmatch(key) and not value.startswith("{"):
        hint = "a pretrained model is foundation=NAME" if key == "model" else "see --help"
        raise InputError(f"{key} is a group of settings, each written as {key}.KEY=VALUE; {hint}")
    if key == "data" and not re.fullmatch(r"[A-Za-z_][\w,-]*", value):
        raise InputError(f"data is a group of settings; write data.train={value}")
    if key in _GROUPS and re.fullmatch(r"[-+.\d]*|true|false", value, re.I):
        raise InputError(f"{key} takes a name, not {value!r}; see --help")
    if bare == "output_dir":  # Hydra makes a sweep's folder, and takes `~` for a name
        value = os.path.expanduser(value)  # noqa: PTH111
    if _LISTS.fullmatch(bare) and re.fullmatch(r"\[.*\]", value) and not os.path.exists(value):  # noqa: PTH110
        value = re.sub(r"\[(.*?)\](?=,\[|$)", _quoted_list, value)
    elif _NAMES.fullmatch(bare) and value != "null" and not re.fullmatch(_QUOTED, value):
        is_list = sweep and bare != "output_dir" and not Path(value).exists()
        parts = value.split(",") if is_list else [value]
        value = ",".join(part if part == "null" else quoted(part) for part in parts)
    return f"++{bare}={value}" if _OPEN.fullmatch(bare) else f"{key}={value}"


def _implied(command: str, given: dict[str, str]) -> list[str]:
    """The quickstart when no data is named, and an artifact's own tool."""
    if command in ("train", "ablate"):
        names_data = any(key.lstrip("+") in ("data", "data.train", "experiment") for key in given)
        is_quickstart = not names_data and given.get("tool", "investigator") == "investigator"
        return ["experiment=quickstart"] if is_quickstart else []
    artifact = given.get("candidate" if command == "compare" else "artifact")
    if command == "chat" or artifact is None or {"tool", "experiment"} & given.keys():
        return []
    from tensorcode.artifacts.hub import find_artifact
    from tensorcode.artifacts.manifest import Manifest

    from ..exports.record import is_export

    artifact = re.sub(r"^(['\"])(.*)\1$", r"\2", artifact)
    if is_export(artifact):
        if command in ("validate", "push"):
            return []
        raise InputError(f"{artifact} is an export; give the artifact that it was made from")
    manifest = Manifest.read(find_artifact(artifact))
    job = manifest.extras.get("job", manifest.tool.rpartition(".")[2].lower())
    if manifest.config.get("cognition"):  # whatever trained it last, its replies are screened
        job = "cognition"
    # The name only picks one of the installed files in conf/tool.
    if not isinstance(job, str) or not re.fullmatch(r"\w+", job):
        raise checks.refusal("the artifact's job", "the name of a tool", job)
    return [f"tool={job}"]
