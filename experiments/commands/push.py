"""`tensorcode push`: validate an artifact or an export, then upload its files and no others."""

from omegaconf import DictConfig

from tensorcode import checks
from tensorcode.artifacts.hub import upload_artifact

from ..configuration.settings import PushSettings
from ..exports.record import file_names, is_export
from .validate import validate


def run(config: DictConfig) -> None:
    settings = PushSettings.of(config)
    folder = validate(settings)
    commit = upload_artifact(
        folder,
        checks.text(settings.repo_id, "repo_id"),
        names=file_names(folder) if is_export(folder) else None,
        private=settings.private,
        revision=settings.revision,
        commit_message=settings.commit_message,
    )
    print(f"Uploaded: {commit.commit_url}")
