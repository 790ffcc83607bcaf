"""Finding artifacts and foundations on disk or on the Hugging Face Hub, and uploading there."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tensorcode import checks
from tensorcode.artifacts.manifest import CARD, MANIFEST, RECORD, WEIGHTS, Manifest
from tensorcode.errors import NotFoundError, RunError
from tensorcode.files import PathLike

_QUIET_SECONDS = 2


def local_folder(source: PathLike) -> Path | None:
    """The folder that `source` names, or None if it is a Hub id."""
    if not isinstance(source, str | os.PathLike):
        raise checks.refusal("a model's name", "a folder or a Hub id", source)
    path = Path(source).expanduser()
    if path.is_dir():
        return path
    if path.is_file():
        raise NotFoundError(f"{source} is a file; name the model's folder")
    if not isinstance(source, str) or path.is_absolute() or source.startswith("."):
        raise NotFoundError(f"{source}: no such folder")
    return None


@contextmanager
def _explained(kind: type[Exception], summary: str) -> Iterator[None]:
    # The Hub client raises its own errors and those of whichever HTTP library it is built on.
    try:
        yield
    except Exception as error:
        cause = next((line for line in str(error).splitlines() if line), type(error).__name__)
        # What follows the first sentence is advice on the client's own arguments.
        raise kind(f"{summary} ({cause.partition('. ')[0]})") from error


def _late_progress_bar() -> Any:
    """Shown only once a download has taken a while, so that a cached model prints nothing."""
    from huggingface_hub.utils.tqdm import tqdm

    class LateBar(tqdm):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options, delay=_QUIET_SECONDS)

        def refresh(self, *arguments: Any, **options: Any) -> None:  # tqdm's ignores the delay
            if not self.disable and time.time() > self.start_t + _QUIET_SECONDS:
                super().refresh(*arguments, **options)

    return LateBar


def download(repo_id: str, patterns: Sequence[str], **hub_options: Any) -> Path:
    """A snapshot folder, named after its commit."""
    from huggingface_hub import is_offline_mode, snapshot_download

    hub_options["tqdm_class"] = _late_progress_bar()
    advice = "Check the name and your network, or give a local folder"
    if is_offline_mode():  # for a commit, the client would otherwise still ask for its file list
        hub_options["local_files_only"] = True
        advice = "Unset HF_HUB_OFFLINE, or give a local folder"
    with _explained(NotFoundError, f"{repo_id!r} is no folder and cannot be fetched. {advice}"):
        return Path(snapshot_download(repo_id, allow_patterns=list(patterns), **hub_options))


def find_artifact(source: PathLike, **hub_options: Any) -> Path:
    if folder := local_folder(source):
        return folder
    folder = download(str(source), [MANIFEST, WEIGHTS, CARD, RECORD], **hub_options)
    if assets := Manifest.read(folder).asset_names():
        download(str(source), assets, **hub_options | {"revision": folder.name})
    return folder


def upload_artifact(
    folder: Path,
    repo_id: str,
    *,
    names: Sequence[str] | None = None,
    private: bool | None = None,
    revision: str | None = None,
    token: str | None = None,
    commit_message: str = "Upload TensorCode model",
) -> Any:
    """Upload the artifact's own files, or those in `names`, in one commit, and no others."""
    from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi

    is_export = names is not None
    names = names or [MANIFEST, WEIGHTS, CARD, RECORD, *Manifest.read(folder).asset_names()]
    operations: list[Any] = [
        CommitOperationAdd(name, folder / name) for name in names if (folder / name).is_file()
    ]
    api = HfApi(token=token)
    advice = "Check the name, your network and `hf auth login`"
    with _explained(RunError, f"cannot upload to {repo_id!r}. {advice}"):
        repo_id = api.create_repo(repo_id, private=private, exist_ok=True).repo_id
        # `create_repo` leaves the visibility of an existing repository as it is.
        if private and not api.repo_info(repo_id).private:
            raise RunError(
                f"{repo_id} exists and is public, so nothing was uploaded. Make it private, "
                "choose another name, or set private=false to publish."
            )
        if is_export and api.file_exists(repo_id, MANIFEST, revision=revision):
            raise RunError(
                f"{repo_id} holds an artifact, whose files an export would replace. Choose another "
                "name."
            )
        if not (folder / RECORD).is_file() and api.file_exists(repo_id, RECORD, revision=revision):
            # The record up there describes the weights that this commit replaces.
            operations.append(CommitOperationDelete(RECORD))
        return api.create_commit(
            repo_id, operations, commit_message=commit_message, revision=revision
        )
