"""An artifact's files, once they are known to be there and whole."""

from pathlib import Path

from tensorcode.artifacts.folder import current_file
from tensorcode.artifacts.manifest import MANIFEST, WEIGHTS, Manifest
from tensorcode.artifacts.weights import checksum
from tensorcode.errors import NotFoundError, WeightsError


def verified_files(folder: Path, manifest: Manifest) -> dict[str, Path]:
    files = {name: current_file(folder, name) for name in (WEIGHTS, *manifest.asset_names())}
    for name, path in files.items():
        if not path.is_file():
            raise NotFoundError(f"{path} is missing")
        if name in manifest.checksums and checksum(path) != manifest.checksums[name]:
            raise WeightsError(
                f"{path} does not match its checksum: it is damaged or was replaced. "
                f'If you replaced it on purpose, delete "checksums" from {MANIFEST}.'
            )
    return files
