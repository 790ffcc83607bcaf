"""Training Investigators and Decisions on feedback."""

from dataclasses import replace

from tensorcode.lightning.classifier.module import ClassifierModule
from tensorcode.lightning.classifier.recipes import classifier
from tensorcode.lightning.contract import Start
from tensorcode.lightning.investigator.report import InvestigatorReporter
from tensorcode.lightning.ranker.data import FeedbackData
from tensorcode.lightning.ranker.start import starting_ranker
from tensorcode.tools.decision import Decision
from tensorcode.tools.investigator import Investigator
from tensorcode.tools.ranker import Ranker


class InvestigatorModule(ClassifierModule):
    tool_class = Investigator
    guards_against_forgetting = True

    @classmethod
    def build_tool(cls, start: Start, data: FeedbackData) -> Ranker:
        if data.label_counts:
            return classifier(cls.tool_class, start, data)
        start.refuse_forgetting()
        model = {name: value for name, value in start.model.items() if name != "linear_start"}
        tool = starting_ranker(cls.tool_class, replace(start, model=model), data, [], 1.0)
        tool.label_centres = None  # they would not follow the weights
        return tool

    def reporter(self) -> InvestigatorReporter:
        return InvestigatorReporter(self.tool, self.data, self.temperature, self.linear_facts())


class DecisionModule(InvestigatorModule):
    tool_class = Decision
