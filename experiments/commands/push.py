"""`tensorcode push`: validate an artifact, then upload its files and no others."""

from omegaconf import DictConfig

from tensorcode import checks
from tensorcode.artifacts.hub import upload_artifact

from ..configuration.settings import resolved
from .validate import validate


def run(config: DictConfig) -> None:
    settings = resolved(config)
    commit = upload_artifact(
        validate(settings),
        checks.text(settings["repo_id"], "repo_id"),
        private=checks.boolean(settings["private"], "private"),
        revision=settings["revision"],
        commit_message=settings["commit_message"],
    )
    print(f"Uploaded: {commit.commit_url}")
