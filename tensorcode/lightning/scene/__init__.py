"""What the modules of Scene's modes share: the image controls."""

from collections.abc import Mapping
from typing import Any

from tensorcode import checks
from tensorcode.errors import InputError
from tensorcode.lightning.base import ToolModule
from tensorcode.lightning.contract import Start
from tensorcode.lightning.scene.data import SceneData
from tensorcode.lightning.scene.prediction import ScenePredictor
from tensorcode.lightning.scene.start import starting_scene
from tensorcode.networks.batches import EXACT, Batch, to_device
from tensorcode.networks.workspace import ABLATIONS
from tensorcode.tools.scene import Scene
from tensorcode.tools.scene.backbone import BackboneMode
from tensorcode.tools.scene.language import LanguageMode

#: Each record is shown a grey image, or another record's, in place of its own.
CONTROLS = ("blank_image", "shuffled_image")


def refuse_settings(mode: str, **settings: object) -> None:
    """`tool=scene` passes every setting to every mode; one that would do nothing is refused."""
    if given := [name for name, value in settings.items() if value]:
        raise InputError(f"{given[0]} has no effect on a Scene in {mode} mode: leave it unset")


class SceneModule(ToolModule[Scene, SceneData]):
    """`SceneModule(tool)` is the subclass for the tool's mode."""

    tool_class = Scene
    predictor = ScenePredictor()

    def __new__(cls, tool: Scene | None = None, **_: Any) -> "SceneModule":
        from tensorcode.lightning.scene.language import SceneLanguageModule
        from tensorcode.lightning.scene.photographs import PhotographModule
        from tensorcode.lightning.scene.ranking import SceneRankingModule

        if cls is SceneModule and tool is not None:
            own = {LanguageMode: SceneLanguageModule, BackboneMode: PhotographModule}
            return super().__new__(own.get(type(tool.mode), SceneRankingModule))
        return super().__new__(cls)

    def __init__(
        self, tool: Scene, *, abstain: Mapping[str, Any] | None = None, **options: Any
    ) -> None:
        super().__init__(tool, **options)
        asked = checks.fields(abstain or {}, "abstain", optional=["precision"]).get("precision")
        asked = tool.extras.get("abstain_precision") if asked is None else asked
        self.precision_wanted = checks.number(asked or 0, "abstain.precision", 0, 0.9999)
        if self.precision_wanted and not isinstance(tool.mode, BackboneMode):
            raise InputError("abstain.precision needs a vision backbone, such as DINOv2")

    @classmethod
    def build_tool(cls, start: Start, data: SceneData) -> Scene:
        return starting_scene(start, data)

    def begin(self) -> None:
        # The last split is the one that is compared, and one image cannot be shuffled.
        counts = [facts["images"] for facts in self.data.describe().values()]
        self.ablations = (*(CONTROLS if counts[-1] > 1 else CONTROLS[:1]), *ABLATIONS)

    def under(self, batch: Batch, ablation: str | None) -> tuple[Batch, str | None]:
        """The batch and the workspace ablation that a control or an ablation stands for."""
        if ablation not in CONTROLS:
            return batch, ablation
        swapped = self.data.collate(batch["split"], batch["rows"].cpu().numpy(), EXACT, ablation)
        return to_device(swapped, self.device), None
