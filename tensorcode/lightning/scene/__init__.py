"""What the modules of Scene's modes share: the image controls, and predicting from files."""

from collections.abc import Sequence
from typing import Any

from PIL import Image

from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.images import embedded, png
from tensorcode.lightning.base import ToolModule
from tensorcode.lightning.contract import Example, Start
from tensorcode.lightning.predictions import scene_predictions
from tensorcode.lightning.scene.start import starting_scene
from tensorcode.networks.batches import EXACT, Batch, to_device
from tensorcode.networks.workspace import ABLATIONS
from tensorcode.tools.scene import DEFAULT_QUESTION, Scene
from tensorcode.tools.scene.language import LanguageMode

#: Each record is shown a grey image, or another record's, in place of its own.
CONTROLS = ("blank_image", "shuffled_image")


def refuse_settings(mode: str, **settings: object) -> None:
    """`tool=scene` passes every setting to every mode; one that would do nothing is refused."""
    if given := [name for name, value in settings.items() if value]:
        raise InputError(f"{given[0]} has no effect on a Scene in {mode} mode: leave it unset")


class SceneModule(ToolModule[Scene]):
    """`SceneModule(tool)` is a `SceneRankingModule` or a `SceneLanguageModule`, as the tool is."""

    tool_class = Scene

    def __new__(cls, tool: Scene | None = None, **_: Any) -> "SceneModule":
        from tensorcode.lightning.scene.language import SceneLanguageModule
        from tensorcode.lightning.scene.ranking import SceneRankingModule

        if cls is SceneModule and tool is not None:
            writes = isinstance(tool.mode, LanguageMode)
            return super().__new__(SceneLanguageModule if writes else SceneRankingModule)
        return super().__new__(cls)

    @classmethod
    def build_tool(cls, start: Start, data: Any) -> Scene:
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

    @classmethod
    def predict_records(cls, tool: Scene, records: Sequence[Example]) -> list[Json]:
        return scene_predictions(tool, records)

    @classmethod
    def example(cls, tool: Scene) -> Json:
        return {"image": embedded(png(Image.new("L", (32, 32)))), **_usual_inputs(tool)}

    def usage(self) -> str:
        fields = "".join(f"    {k!r}: {v!r},\n" for k, v in _usual_inputs(self.tool).items())
        answer = "interpretation" if isinstance(self.tool.mode, LanguageMode) else "selected_id"
        return (
            "from PIL import Image\n\n"
            "Image.new('RGB', (64, 64), 'grey').save('example.png')  # stands for your image\n"
            f"receipt = tool({{\n    'pixels': tool.read_image('example.png'),\n{fields}}})\n"
            f"print(receipt[{answer!r}])"
        )

    def facts(self) -> Json:
        preprocessing = self.tool.preprocessing
        size = preprocessing.size and list(preprocessing.size)
        return {"images": {"channels": preprocessing.channels, "size": size}}

    def notes(self) -> list[str]:
        notes = [
            "`blank_image` and `shuffled_image` show each record a grey image, or another "
            "record's. What they keep of the result does not come from the image."
        ]
        if size := self.tool.preprocessing.size:
            notes.append(
                f"It was trained on images resized to {size[0]} × {size[1]} (height × width). "
                "`tool.read_image` and `tensorcode predict` do the same; tensors go in as given."
            )
        return notes


def _usual_inputs(tool: Scene) -> Json:
    inputs: Json = {"source_id": "image-1"}
    if "question" not in tool.extras:
        inputs["question"] = DEFAULT_QUESTION
    if "labels" not in tool.extras and not isinstance(tool.mode, LanguageMode):
        inputs["candidates"] = [
            {"id": "a", "text": "The first description"},
            {"id": "b", "text": "The second description"},
        ]
    return inputs
