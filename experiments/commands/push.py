"""`tensorcode push`: validate an artifact, then upload its files and no others."""

from omegaconf import DictConfig

from tensorcode import checks
from tensorcode.artifacts.hub import upload_artifact

from ..configuration.settings import PushSettings
from .validate import validate


def run(config: DictConfig) -> None:
    settings = PushSettings.of(config)
    commit = upload_artifact(
        validate(settings),
        checks.text(settings.repo_id, "repo_id"),
        private=settings.private,
        revision=settings.revision,
        commit_message=settings.commit_message,
    )
    print(f"Uploaded: {commit.commit_url}")
