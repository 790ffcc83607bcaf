"""Finding artifacts and foundations on disk or on the Hugging Face Hub, and uploading there."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tensorcode.artifacts.manifest import CARD, MANIFEST, RECORD, WEIGHTS, Manifest
from tensorcode.errors import NotFoundError, RunError
from tensorcode.files import PathLike


def local_folder(source: PathLike) -> Path | None:
    """The folder that `source` names, or None if it is a Hub id."""
    path = Path(source).expanduser()
    if path.is_dir():
        return path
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
        raise kind(f"{summary} ({cause})") from error


def download(repo_id: str, patterns: Sequence[str], **hub_options: Any) -> Path:
    """A snapshot folder, named after its commit."""
    from huggingface_hub import is_offline_mode, snapshot_download

    if is_offline_mode():  # for a commit, the client would otherwise still ask for its file list
        hub_options["local_files_only"] = True
    advice = "Check the name and your network, or give a local folder"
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
    private: bool = False,
    revision: str | None = None,
    token: str | None = None,
    commit_message: str = "Upload TensorCode model",
) -> Any:
    """Upload the artifact's own files in one commit, whatever else lies in the folder."""
    from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi

    names = [MANIFEST, WEIGHTS, CARD, RECORD, *Manifest.read(folder).asset_names()]
    operations: list[Any] = [
        CommitOperationAdd(name, folder / name) for name in names if (folder / name).is_file()
    ]
    api = HfApi(token=token)
    advice = "Check the name, your network and `hf auth login`"
    with _explained(RunError, f"cannot upload to {repo_id!r}. {advice}"):
        repo_id = api.create_repo(repo_id, private=private, exist_ok=True).repo_id
        if not (folder / RECORD).is_file() and api.file_exists(repo_id, RECORD, revision=revision):
            # The record up there describes the weights that this commit replaces.
            operations.append(CommitOperationDelete(RECORD))
        return api.create_commit(
            repo_id, operations, commit_message=commit_message, revision=revision
        )
