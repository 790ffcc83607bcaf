"""The data files of a Hub dataset, named as `owner/name[/config][:split][@revision]`.

Only data files are fetched, and our own readers read them: no loading script runs, and no cell
has its type guessed.
"""

import re
from pathlib import Path
from typing import Any

import yaml

from tensorcode.artifacts.hub import download
from tensorcode.datamodules.reading.formats import READERS, SPLIT_NAMES, by_split, data_files
from tensorcode.errors import InputError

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


def _declared_splits(card: Path, repo: str, name: str | None) -> dict[str, list[str]]:
    """{split: file patterns} from the dataset card; empty where it does not say."""
    configs = {config["config_name"]: config for config in _declared_configs(card)}
    if not configs:
        return {}
    marked = [key for key, config in configs.items() if config.get("default") or key == "default"]
    name = name or next(iter(marked or (configs if len(configs) == 1 else ())), None)
    if name not in configs:
        raise InputError(f"{repo} has the configs {list(configs)}. Choose one as {repo}/CONFIG")
    entries = _listed(configs[name].get("data_files", []))
    if all(isinstance(entry, str) for entry in entries):
        return {"train": entries} if entries else {}
    return {entry["split"]: _listed(entry["path"]) for entry in entries}


def hub_files(name: re.Match[str], role: str) -> list[Path]:
    repo, config = name["repo"], name["config"]
    snapshot = download(repo, ["README.md"], repo_type="dataset", revision=name["revision"])
    try:
        declared = _declared_splits(snapshot / "README.md", repo, config)
    except (yaml.YAMLError, UnicodeError, AttributeError, KeyError, TypeError) as error:
        raise InputError(f"the card of {repo} lists its files wrongly ({error!r})") from None

    def fetch(patterns: list[str]) -> Path:
        return download(repo, patterns, repo_type="dataset", revision=snapshot.name)

    def choose(splits: list[str]) -> str:
        asked = name["split"] or role
        usual = next((names for names in SPLIT_NAMES.values() if asked in names), ())
        if found := next((split for split in (asked, *usual) if split in splits), None):
            return found
        raise InputError(
            f"{repo} has no {asked} split; it has {splits or 'no data files'}. "
            f"Choose one as {repo}:SPLIT, or give a local file"
        )

    if declared:
        patterns = declared[choose(list(declared))]
        fetch(patterns)
        matches = {path for pattern in patterns for path in snapshot.glob(pattern)}
        return [path for path in data_files(snapshot) if path in matches]
    prefix = f"{config}/" if config else ""
    fetch([f"{prefix}*{kind}{packing}" for kind in READERS for packing in ("", ".gz")])
    splits = by_split(snapshot / prefix)
    named = {split: files for split, files in splits.items() if split}
    if None in splits and not named:
        named = {"train": splits[None]}
    return named[choose(list(named))]
