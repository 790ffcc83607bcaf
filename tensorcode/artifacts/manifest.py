"""`tensorcode_config.json`: the standard keys, and ours beside them."""

from dataclasses import dataclass, field
from pathlib import Path

from tensorcode import checks
from tensorcode.artifacts.folder import current_file, inside_name
from tensorcode.checks import Json
from tensorcode.errors import NotFoundError
from tensorcode.files import blaming, read_json

MANIFEST = "tensorcode_config.json"
WEIGHTS = "model.safetensors"
CARD = "README.md"
RECORD = "evaluation.json"
FORMAT = "tensorcode.pretrained"
VERSION = 1


@dataclass
class Manifest:
    tool: str
    config: Json
    prompts: Json = field(default_factory=dict)
    extras: Json = field(default_factory=dict)
    checksums: Json = field(default_factory=dict)

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        path = current_file(folder, MANIFEST)
        if not path.is_file():
            raise NotFoundError(
                f"{folder} has no {MANIFEST}, so it is not a TensorCode artifact. "
                "A run leaves one in OUTPUT_DIR/artifact; a transformers model is a foundation."
            )
        stored = read_json(path)
        with blaming(path):
            stored = checks.fields(stored, "the manifest", ("format", "version", "tool", "config"))
            checks.choice(stored["format"], "format", [FORMAT])
            checks.choice(stored["version"], "version", [VERSION])
            manifest = cls(
                checks.identifier(stored["tool"], "tool"),
                *(
                    checks.fields(stored.get(key, {}), key)
                    for key in ("config", "prompts", "extras", "checksums")
                ),
            )
            manifest.asset_names()
        return manifest

    def asset_names(self) -> list[str]:
        """The files that the tool needs besides manifest and weights."""
        processor = checks.fields(self.config.get("processor_hashes", {}), "processor_hashes")
        names = {f"processor/{inside_name(name)}" for name in processor}
        if "tokenizer_sha256" in self.config:
            names.add("tokenizer.json")
        names |= {inside_name(name) for name in self.checksums} - {WEIGHTS}
        return sorted(names)

    def as_json(self) -> Json:
        ours = {"prompts": self.prompts, "extras": self.extras, "checksums": self.checksums}
        standard = {"format": FORMAT, "version": VERSION, "tool": self.tool, "config": self.config}
        return standard | {key: value for key, value in ours.items() if value}
