"""The data files of a Hub dataset, named as `owner/name[/config][:split][@revision]`.

Only data files are fetched, and our own readers read them: no loading script runs, and no cell
has its type guessed.
"""

import re
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from tensorcode.artifacts.hub import download
from tensorcode.errors import InputError

from .formats import READERS, SPLIT_NAMES, by_split, data_files

HUB_NAME = re.compile(
    r"(?P<repo>\w[\w.-]*/\w[\w.-]*)(/(?P<config>[\w.-]+))?(:(?P<split>\w+))?(@(?P<revision>\S+))?",
    re.ASCII,
)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _declared_configs(card: Path) -> list[dict[str, Any]]:
    text = card.read_text(encoding="utf-8") if card.is_file() else ""
    front = re.match(r"\s*---\s*\n(.*?)\n---", text, re.DOTALL)
    return list(((front and yaml.safe_load(front[1])) or {}).get("configs", []))


def _declared_files(card: Path, repo: str, name: str | None) -> tuple[str, dict[str, list[str]]]:
    """A config's folder and {split: file patterns}, as far as the dataset card says."""
    configs = {config["config_name"]: config for config in _declared_configs(card)}
    if not configs:
        return name or "", {}
    marked = [key for key, config in configs.items() if config.get("default") or key == "default"]
    name = name or next(iter(marked or (configs if len(configs) == 1 else ())), None)
    if name not in configs:
        raise InputError(f"{repo} has the configs {list(configs)}. Choose one as {repo}/CONFIG")
    folder = configs[name].get("data_dir", "")
    patterns: dict[str, list[str]] = {}
    for entry in _listed(configs[name].get("data_files", [])):
        split, paths = (
            ("train", entry) if isinstance(entry, str) else (entry["split"], entry["path"])
        )
        patterns.setdefault(split, []).extend(
            PurePosixPath(folder, path).as_posix().replace("**/", "*") for path in _listed(paths)
        )
    return folder, patterns


def _split_named(asked: str, splits: list[str], repo: str) -> str:
    usual = next((names for names in SPLIT_NAMES.values() if asked in names), ())
    if found := next((split for split in (asked, *usual) if split in splits), None):
        return found
    raise InputError(
        f"{repo} has no {asked} split; it has {splits}. "
        f"Choose one as {repo}:SPLIT, or give a local file"
    )


def _fetch(repo: str, snapshot: Path, patterns: list[str]) -> list[Path]:
    download(repo, patterns, repo_type="dataset", revision=snapshot.name)
    # The snapshot also holds whatever was fetched for other splits.
    files = [
        path
        for path in data_files(snapshot)
        if any(fnmatchcase(path.relative_to(snapshot).as_posix(), p) for p in patterns)
    ]
    if not files:
        raise InputError(
            f"{repo} has no data files ({', '.join(READERS)}), and loading scripts are never run. "
            f"If the Hub has converted it, use {repo}@refs/convert/parquet"
        )
    return files


def hub_files(name: re.Match[str], role: str) -> list[Path]:
    repo, asked = name["repo"], name["split"] or role
    snapshot = download(repo, ["README.md"], repo_type="dataset", revision=name["revision"])
    try:
        folder, declared = _declared_files(snapshot / "README.md", repo, name["config"])
    except (yaml.YAMLError, UnicodeError, AttributeError, KeyError, TypeError) as error:
        raise InputError(f"the card of {repo} lists its files wrongly ({error!r})") from None
    if declared:
        return _fetch(repo, snapshot, declared[_split_named(asked, list(declared), repo)])
    kinds = (f"*{kind}{packing}" for kind in READERS for packing in ("", ".gz"))
    files = _fetch(repo, snapshot, [PurePosixPath(folder, kind).as_posix() for kind in kinds])
    named = {split: found for split, found in by_split(snapshot, files).items() if split}
    named = named or {"train": files}
    return named[_split_named(asked, list(named), repo)]
