"""How `tensorcode predict` reads a job's records and predicts for them."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from tensorcode import checks
from tensorcode.artifacts.hub import find_artifact
from tensorcode.checks import Json
from tensorcode.lightning.contract import Example
from tensorcode.lightning.predictions import ranker_predictions, scene_predictions
from tensorcode.tools import Decision, Investigator, Planner, PretrainedModule, Scene

from .commands.artifact_loading import open_artifact, open_tool
from .configuration.settings import build, imported


class _Direct(NamedTuple):
    """What a stock module and its DataModule would use."""

    data: str
    reader: str
    tool_class: type[PretrainedModule]
    predict: Callable[[Any, Sequence[Example]], list[Json]]


_FEEDBACK = "feedback.FeedbackDataModule", "layouts.feedback.feedback_records"
_OUTCOMES = "outcomes.OutcomeDataModule", "layouts.outcomes.outcome_records"
_SCENES = "scene.SceneDataModule", "layouts.scenes.scene_records"
# These predict a small file in less time than it takes to import Lightning, so they go without.
_DIRECT = {
    "investigator.InvestigatorModule": _Direct(*_FEEDBACK, Investigator, ranker_predictions),
    "investigator.DecisionModule": _Direct(*_FEEDBACK, Decision, ranker_predictions),
    "planner.PlannerModule": _Direct(*_OUTCOMES, Planner, ranker_predictions),
    "scene.SceneModule": _Direct(*_SCENES, Scene, scene_predictions),
}


def predictor(
    settings: Json,
) -> tuple[Callable[[Sequence[Example]], list[Json]], Iterator[Example]]:
    """A function that predicts for some records, and the records of the input."""
    data, source = settings["data"], settings["input"]
    direct = _DIRECT.get(str(settings["module"]["_target_"]).removeprefix("tensorcode.lightning."))
    if direct is None or data["_target_"] != f"tensorcode.datamodules.{direct.data}":
        _, tool, module_class = open_artifact(settings)
        return partial(module_class.predict_records, tool), build(data, "data").unlabelled(source)
    tool = open_tool(find_artifact(settings["artifact"]), direct.tool_class, settings)
    read, open_source = (
        imported(f"tensorcode.datamodules.{name}", "the reader")
        for name in (direct.reader, "reading.Source")
    )
    columns = checks.fields(data["columns"] or {}, "data.columns")
    return partial(direct.predict, tool), read(open_source(source, "test"), columns, labelled=False)
