"""Trains the generator of an Investigator or a Planner, and leaves its other parts as they were."""

from typing import Any, ClassVar, cast

from tensorcode.errors import InputError
from tensorcode.lightning.chatbot import DEFAULT_FOUNDATION, ChatbotModule
from tensorcode.lightning.chatbot.characters import able_to_write
from tensorcode.lightning.chatbot.data import ChatData
from tensorcode.lightning.contract import Start
from tensorcode.lightning.generator.prediction import ProposalPredictor
from tensorcode.lightning.generator.report import GeneratorReporter
from tensorcode.text.prompts import Prompts
from tensorcode.tools.chatbot import Chatbot
from tensorcode.tools.investigator import Investigator
from tensorcode.tools.loading import load_tool
from tensorcode.tools.part_config import owned
from tensorcode.tools.proposer import Proposer


class GeneratorModule(ChatbotModule):
    tool_class: ClassVar[Any] = Proposer
    predictor: ClassVar[Any] = ProposalPredictor()

    @property
    def bot(self) -> Chatbot:
        generator: Chatbot = owned(self.tool.generator, "generator")
        return generator

    @classmethod
    def completed(cls, start: Start) -> Start:
        return start.with_default(DEFAULT_FOUNDATION, "generator")

    @classmethod
    def build_tool(cls, start: Start, data: ChatData) -> Proposer:
        start.require_standard()
        tool = load_tool(start.init_from) if start.init_from else Investigator.without_ranker()
        if not isinstance(tool, Proposer):
            raise InputError(
                f"init_from holds a {type(tool).__name__}, not an Investigator or a Planner"
            )
        if foundation := cls.completed(start).foundation:
            tool.add_generator(foundation, revision=start.revision, **start.model)
        else:
            start.require_same_model()
        generator = cast(Chatbot, owned(tool.generator, "generator"))
        tool.own_generator(able_to_write(generator, data, may_gain=not start.freeze_foundation))
        tool.prompts = Prompts(tool.prompts.given | start.prompts)
        return tool

    def reporter(self) -> GeneratorReporter:
        return GeneratorReporter(self.bot, self.data, self.lora.settings, False, self.tool)
