"""The settings of `tensorcode export`."""

from dataclasses import dataclass

from tensorcode import checks

from ..configuration.settings import ArtifactSettings
from .formats import require_possible


@dataclass(kw_only=True)
class ExportSettings(ArtifactSettings):
    format: str
    output: str
    adapter: bool
    base: str | None
    max_drop: float

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.text(self.output, "output")
        checks.number(self.max_drop, "max_drop", 0)
        require_possible(self.job, self.format, self.quantize, self.adapter)
