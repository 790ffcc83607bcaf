"""The data files of a Hub dataset, named as `owner/name[/config][:split][@revision]`.

`datasets` says which files make up a config and a split. It is shown empty files with the
repository's names, so this works offline too. Only data files are then fetched, and our own readers
read them: no loading script runs, and no cell has its type guessed.
"""

import glob
import re
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from tensorcode import checks
from tensorcode.artifacts.hub import download
from tensorcode.checks import Json
from tensorcode.errors import InputError, NotFoundError
from tensorcode.files import read_json, write_json

from .class_names import class_names_of
from .folders import Listing, is_data
from .formats import READERS, suffix
from .request import SPLIT_NAMES, split_named

HUB_NAME = re.compile(
    r"(?P<repo>\w[\w.-]*/\w[\w.-]*)(/(?P<config>[\w.-]+))?"
    r"(:(?P<split>[\w.-]+))?(@(?P<revision>\S+))?",
    re.ASCII,
)
_CARD, _OLD_INFOS = "README.md", "dataset_infos.json"
# How the Hub marks a split of which it has converted only the start.
_PARTIAL = "partial-"
_LEAVES_THE_REPOSITORY = re.compile(r"^[/\\~]|:|(^|[/\\])\.\.([/\\]|$)")


def hub_listing(name: re.Match[str], role: str) -> Listing:
    repo = name["repo"]
    snapshot = download(repo, [_CARD, _OLD_INFOS], repo_type="dataset", revision=name["revision"])
    names = _file_names(repo, snapshot)
    try:
        configs, default, features = _card(snapshot)
        config = _config_named(name["config"] or default, configs, repo)
        splits = _splits(names, configs.get(config, {"data_dir": name["config"]}), repo)
        class_names = class_names_of(features.get(config, {}))
    except InputError:
        raise
    except Exception as error:  # `datasets` lets the errors of a malformed card through.
        raise InputError(f"the card of {repo} lists its files wrongly ({error!r:.200})") from None
    if not splits:
        raise InputError(
            f"{repo} has no data files ({', '.join(READERS)}), and loading scripts are never run. "
            f"If the Hub has converted it, use {repo}@refs/convert/parquet"
        )
    if not configs and not name["config"]:
        _refuse_merged_configs(splits, repo)
    found = splits[_split_named(name["split"] or role, list(splits), repo)]
    files = _in_one_format(found)
    download(repo, list(map(glob.escape, files)), repo_type="dataset", revision=snapshot.name)
    if missing := [file for file in files if not (snapshot / file).is_file()]:
        raise NotFoundError(f"{missing[0]} of {repo} is not in the cache. Unset HF_HUB_OFFLINE")
    ignored = sorted(set(found) - set(files))
    paths = ([snapshot / file for file in some] for some in (files, ignored))
    return Listing(next(paths), next(paths), snapshot, class_names=class_names)


def _file_names(repo: str, snapshot: Path) -> list[str]:
    """Kept beside the snapshots, which hold only what has been fetched."""
    from huggingface_hub import HfApi

    kept = snapshot.parent.parent / "tensorcode_file_lists" / f"{snapshot.name}.json"
    if kept.is_file():
        return checks.texts(read_json(kept), str(kept), minimum=0)
    try:
        names = HfApi().list_repo_files(repo, revision=snapshot.name, repo_type="dataset")
    except Exception as error:  # of the Hub's client, or of whichever HTTP library it is built on
        raise NotFoundError(
            f"the files of {repo!r} cannot be listed ({type(error).__name__}). "
            "Check your network, and unset HF_HUB_OFFLINE"
        ) from error
    with suppress(OSError):
        write_json(kept, names)
    return names


def _card(snapshot: Path) -> tuple[dict[str, Json], str | None, dict[str, Json]]:
    """The configs, the name of the default one, and each one's features."""
    from datasets.info import DatasetInfosDict
    from datasets.utils.metadata import MetadataConfigs
    from huggingface_hub import DatasetCardData
    from huggingface_hub.repocard import metadata_load

    card = snapshot / _CARD
    data = DatasetCardData(**(card.is_file() and metadata_load(card)) or {})
    configs = MetadataConfigs.from_dataset_card_data(data)
    infos: Any = DatasetInfosDict.from_dataset_card_data(data)
    features = {name: info.features.to_dict() for name, info in infos.items() if info.features}
    if not features and (snapshot / _OLD_INFOS).is_file():
        old = read_json(snapshot / _OLD_INFOS)
        features = {name: info.get("features") or {} for name, info in old.items()}
    if len(features) == 1 and len(configs) < 2:
        features = dict.fromkeys([*configs, *features, "default"], *features.values())
    return dict(configs), configs.get_default_config_name(), features


def _config_named(name: str | None, configs: dict[str, Json], repo: str) -> str:
    if configs and name not in configs:
        raise _several_configs(repo, list(configs))
    return name or "default"


def _several_configs(repo: str, configs: list[str]) -> InputError:
    return InputError(f"{repo} has the configs {configs}. Choose one as {repo}/CONFIG")


def _splits(names: list[str], config: Json, repo: str) -> dict[str, list[str]]:
    from datasets.data_files import get_data_patterns, resolve_pattern, sanitize_patterns

    folder, declared = config.get("data_dir") or "", config.get("data_files")
    patterns = sanitize_patterns(declared) if declared else {}
    for path in (folder, *(pattern for some in patterns.values() for pattern in some)):
        if _LEAVES_THE_REPOSITORY.search(path):
            raise InputError(f"the card of {repo} names {path!r:.100}, outside the dataset")
    splits: dict[str, dict[str, None]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch).resolve()
        for name in names:
            if is_data(name) and not _LEAVES_THE_REPOSITORY.search(name):
                (root / name).parent.mkdir(parents=True, exist_ok=True)
                (root / name).touch()
        base = (root / folder).as_posix()
        with suppress(FileNotFoundError):
            patterns = patterns or get_data_patterns(base)
        for split, pattern in ((s, pattern) for s, some in patterns.items() for pattern in some):
            with suppress(FileNotFoundError):
                for found in sorted(resolve_pattern(pattern, base)):
                    file = Path(found).relative_to(root)
                    parts = (part for part in file.parts if _is_partial(part))
                    splits.setdefault(next(parts, str(split)), {})[file.as_posix()] = None
    return {split: list(files) for split, files in splits.items()}


def _is_partial(folder: str) -> bool:
    return folder.startswith(_PARTIAL) and bool(split_named(folder.removeprefix(_PARTIAL)))


def _refuse_merged_configs(splits: dict[str, list[str]], repo: str) -> None:
    """With no card to say so, `datasets` would take `en/train.csv` and `fr/train.csv` for one."""

    def names_split(part: str) -> bool:
        return any(map(split_named, re.findall(r"[a-z]+", part.lower())))

    for files in splits.values():
        paths = (PurePosixPath(file).parts for file in files)
        tops = {top for top, *rest in paths if not names_split(top) and any(map(names_split, rest))}
        if len(tops) > 1:
            raise _several_configs(repo, sorted(tops))


def _split_named(asked: str, splits: list[str], repo: str) -> str:
    usual = SPLIT_NAMES.get(split_named(asked) or "", ())
    if found := next((split for split in (asked, *usual) if split in splits), None):
        return found
    if part := next((_PARTIAL + s for s in (asked, *usual) if _PARTIAL + s in splits), None):
        raise InputError(
            f"{repo} holds only a part of its {asked} split. To read that part, name it as "
            f"{repo}:{part}, with any config before the colon and any revision after"
        )
    raise InputError(
        f"{repo} has no {asked} split; it has {splits}. "
        f"Choose one as {repo}:SPLIT, or give a local file"
    )


def _in_one_format(files: list[str]) -> list[str]:
    """The commonest, as `datasets` does. Text files beside other kinds are taken for notes."""
    counts = Counter(suffix(Path(file)) for file in files)
    best = max(READERS, key=lambda kind: (counts[kind] > 0 and kind != ".txt", counts[kind]))
    return [file for file in files if suffix(Path(file)) == best]
