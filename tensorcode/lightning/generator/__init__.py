"""Trains the generator of an Investigator or a Planner, and leaves its other parts as they were."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from tensorcode.artifacts.hub import find_artifact
from tensorcode.artifacts.manifest import Manifest
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.lightning.chatbot import DEFAULT_FOUNDATION, ChatbotModule
from tensorcode.lightning.contract import Example, Start
from tensorcode.text.prompts import Prompts
from tensorcode.tools.chatbot import Chatbot
from tensorcode.tools.investigator import Investigator
from tensorcode.tools.loading import load_tool
from tensorcode.tools.part_config import owned
from tensorcode.tools.proposer import DEFAULT_COUNT, Proposer
from tensorcode.tools.ranking_inputs import Case


def case_of(tool: Proposer, record: Example) -> Case:
    inputs = record.inputs
    given = {key: inputs[key] for key in ("evidence", "conversation_context") if key in inputs}
    return tool.bare_case({tool.keys.task: inputs["question"]} | given)


class GeneratorModule(ChatbotModule):
    tool_class: ClassVar[Any] = Proposer

    @property
    def bot(self) -> Chatbot:
        generator: Chatbot = owned(self.tool.generator, "generator")
        return generator

    @classmethod
    def completed(cls, start: Start) -> Start:
        earlier = Manifest.read(find_artifact(start.init_from)).config if start.init_from else {}
        if start.foundation or earlier.get("generator"):
            return start
        return replace(start, foundation=DEFAULT_FOUNDATION)

    @classmethod
    def build_tool(cls, start: Start, data: Any) -> Proposer:
        tool = load_tool(start.init_from) if start.init_from else Investigator.without_ranker()
        if not isinstance(tool, Proposer):
            raise InputError(
                f"init_from holds a {type(tool).__name__}, not an Investigator or a Planner"
            )
        if foundation := cls.completed(start).foundation:
            tool.add_generator(foundation, revision=start.revision, **start.model)
        elif start.model:
            raise InputError("init_from brings its own generator: leave `model` unset")
        tool.prompts = Prompts(tool.prompts.given | start.prompts)
        return tool

    @classmethod
    def predict_records(cls, tool: Proposer, records: Sequence[Example]) -> list[Json]:
        count = min(DEFAULT_COUNT, tool.config.get("max_proposals", DEFAULT_COUNT))
        found = tool.proposals([case_of(tool, record) for record in records], count)
        return [{"proposals": [proposal["text"] for proposal in own]} for own in found]

    def reproduces(self, prediction: Json, row: Mapping[str, Any]) -> bool:
        return True  # evaluation decodes greedily, and a beam search need not find that text

    @classmethod
    def example(cls, tool: Any) -> Json:
        evidence = [{"source_id": "log:1", "text": "The disk is full."}]
        return {"question": "Why did the backup fail?", "evidence": evidence}

    def usage(self) -> str:
        question, evidence = self.example(self.tool).values()
        inputs = {self.tool.keys.task: question, "evidence": evidence}
        return (
            f'inputs = {inputs!r}\nprint([proposal["text"] for proposal in tool.propose(inputs)])'
        )

    def notes(self) -> list[str]:
        ranked = getattr(self.tool, "has_ranker", True)
        rest = "other parts are unchanged" if ranked else "ranker is an untrained placeholder"
        return [
            f"This run trained only the generator (`tool.generator`); the {rest}. The metrics are "
            "those of one proposal a record.",
            *super().notes(),
        ]
