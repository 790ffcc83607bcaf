"""The base class of every tool, and of saveable tools of your own."""

import copy
import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from tensorcode import checks
from tensorcode.artifacts import hub
from tensorcode.artifacts.documents import Documents, may_replace_card
from tensorcode.artifacts.folder import inside_name, locked, replace_files
from tensorcode.artifacts.manifest import CARD, MANIFEST, RECORD, WEIGHTS, Manifest
from tensorcode.artifacts.verification import verified_files
from tensorcode.artifacts.weights import SizedBy, checksum, load_weights, save_weights
from tensorcode.checks import Json
from tensorcode.errors import InputError, TensorCodeError
from tensorcode.files import PathLike, blaming, fingerprint, json_text
from tensorcode.text.prompts import Prompts


class PretrainedModule(nn.Module):
    """A module that is rebuilt from JSON configuration and safetensors weights.

    A subclass lists its `config_fields`, calls `super().__init__(config)`, fills defaults into
    `self.config` and builds its layers from that. Saving, loading and uploading come from here.
    """

    #: The valid configuration keys; None accepts any.
    config_fields: ClassVar[Collection[str] | None] = None

    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__()
        name = f"{type(self).__name__} configuration"
        self.config: Json = checks.fields(
            checks.plain(config, "config"), name, optional=self.config_fields
        )
        #: JSON settings that the standard configuration has no field for, saved beside it.
        self.extras: Json = {}
        self.prompts = Prompts()
        self._documents = Documents()
        self._hashed: tuple[Json | None, str] = (None, "")

    @classmethod
    def identity(cls) -> str:
        """The manifest's `tool`. It is compared, never imported."""
        return f"{cls.__module__}.{cls.__qualname__}"

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def configuration(self) -> Json:
        return copy.deepcopy(self.config)

    @property
    def fingerprint(self) -> str:
        """The hash of the configuration, which may hold megabytes of tokenizers."""
        if self._hashed[0] != self.config:
            self._hashed = (self.configuration(), fingerprint(self.config))
        return self._hashed[1]

    def objective(self, inputs: Any, targets: Any) -> Tensor:
        """What `training.Trainer` minimises."""
        loss: Tensor = self.loss(inputs, targets)  # type: ignore[operator]
        return loss

    def steady_parameters(self) -> list[nn.Parameter]:
        """Those that `training.Trainer` freezes, as a step on one example would move all others."""
        return []

    def assets(self) -> dict[str, bytes]:
        """Files to save beside the weights, by relative name."""
        return {}

    @classmethod
    def from_stored(cls, config: Json, assets: Mapping[str, bytes]) -> Self:
        """Build the tool that stored weights will fill. Override it to read `assets`."""
        return cls(config)

    def after_load(self) -> None:
        """Called once weights, `extras` and `prompts` are in place."""

    def caveats(self) -> list[str]:
        """What even a card without results has to say of this tool, or of a tool that it owns."""
        parts = (part for part in self.children() if isinstance(part, PretrainedModule))
        return [text for part in parts for text in part.caveats()]

    def stored_configuration(self) -> Json:
        """The configuration as the manifest holds it."""
        return self.configuration()

    def stored_prompts(self) -> dict[str, str]:
        """The wording that this tool uses, to be saved with its weights."""
        return self.prompts.given

    @classmethod
    def from_pretrained(
        cls,
        repo_id_or_path: PathLike,
        *,
        revision: str | None = None,
        local_files_only: bool = False,
        cache_dir: PathLike | None = None,
        token: str | None = None,
        device: str | torch.device = "cpu",
        prompts: Mapping[str, str] | None = None,
    ) -> Self:
        """Load an artifact from a folder or the Hub, in eval mode. No stored code runs.

        Args:
            repo_id_or_path: An artifact's folder or Hub id.
            revision: A branch, tag or commit on the Hub.
            local_files_only: Use only the Hub's local cache.
            cache_dir, token: As for the Hub's own client.
            device: Where the weights go.
            prompts: Wording by name, in place of the default or the stored one.
        """
        folder = hub.find_artifact(
            repo_id_or_path,
            revision=revision,
            local_files_only=local_files_only,
            cache_dir=cache_dir,
            token=token,
        )
        with locked(folder, shared=True):
            manifest = Manifest.read(folder)
            if manifest.tool != cls.identity():
                raise InputError(
                    f"{folder} holds a {manifest.tool:.80}, not a {cls.identity()}. "
                    "Choose that tool, or another artifact"
                )
            files = verified_files(folder, manifest)
            weights = files.pop(WEIGHTS)
            assets = {name: path.read_bytes() for name, path in files.items()}
            with blaming(folder / MANIFEST), SizedBy(weights):
                tool = cls.from_stored(manifest.config, assets)
            load_weights(tool, weights)
            tool._documents = Documents.read(folder, manifest)
        with blaming(folder / MANIFEST):
            tool.extras = manifest.extras
            tool.prompts = Prompts(manifest.prompts | dict(prompts or {}))
            tool.after_load()
        return tool.to(device).eval()

    def save_pretrained(self, directory: PathLike) -> Path:
        """Write the artifact, whole or not at all. Other files in the folder are left alone.

        Args:
            directory: The folder, which is made if need be and returned.
        """
        folder = Path(directory).expanduser().absolute()
        if folder.is_symlink() or folder.is_file():
            raise InputError(f"{folder} is a file or a symbolic link; name a folder")

        def write(staging: Path) -> list[str]:
            self._write_files(staging)
            if not may_replace_card(folder / CARD):
                (staging / CARD).unlink()
            try:
                return [RECORD, *Manifest.read(folder).asset_names()]
            except TensorCodeError:
                return []

        replace_files(folder, write)
        return folder

    def _write_files(self, folder: Path) -> None:
        save_weights(self, folder / WEIGHTS)
        assets = self.assets()
        documents = self._documents.files_for(folder / WEIGHTS, type(self), self.caveats())
        for name, content in (assets | documents).items():
            (folder / inside_name(name)).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        manifest = Manifest(
            self.identity(),
            self.stored_configuration(),
            self.stored_prompts(),
            checks.plain(self.extras, "extras"),
            {name: checksum(folder / name) for name in (WEIGHTS, *assets)},
        )
        (folder / MANIFEST).write_text(json_text(manifest.as_json()), encoding="utf-8")

    def push_to_hub(
        self,
        repo_id: str,
        *,
        private: bool | None = None,
        revision: str | None = None,
        token: str | None = None,
        commit_message: str = "Upload TensorCode model",
        model_card: str | None = None,
    ) -> Any:
        """Upload the artifact and nothing else, creating the repository if needed.

        Without `private`, a new repository follows its organisation's default, or else is public.

        Args:
            repo_id: `owner/name`.
            private: With true, an existing public repository is refused.
            revision: The branch to commit to.
            token, commit_message: As for the Hub's own client.
            model_card: Markdown to upload in place of the tool's own card.
        """
        if not isinstance(model_card, str | None):
            raise TypeError("model_card must be a string")
        with tempfile.TemporaryDirectory() as scratch:
            folder = self.save_pretrained(Path(scratch) / "artifact")
            if model_card is not None:
                (folder / CARD).write_text(model_card, encoding="utf-8")
            return hub.upload_artifact(
                folder,
                repo_id,
                private=private,
                revision=revision,
                token=token,
                commit_message=commit_message,
            )


def fill_defaults(config: Json, defaults: Json) -> None:
    for key, value in defaults.items():
        config.setdefault(key, checks.plain(value))


def refuse_context(context: object) -> None:
    if context:
        raise InputError("context must be empty: everything a tool reads goes in its inputs")
