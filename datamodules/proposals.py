"""Tasks with the texts that an Investigator's or a Planner's generator should propose."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from tensorcode.files import blaming
from tensorcode.lightning.generator.prediction import case_of
from tensorcode.networks.weight_changes import weights_digest
from tensorcode.text.tokenizer import Tokens
from tensorcode.tools.chatbot import Chatbot

from .base import ToolDataModule
from .chat import ChatDataModule
from .layouts.answers import answer_records
from .reading import Source
from .record import Record


class ProposalDataModule(ChatDataModule):
    takes_corrections = False  # a case may have several good proposals

    @property
    def bot(self) -> Chatbot:
        generator: Chatbot = self.tool.generator
        return generator

    def read(self, source: Source, *, labelled: bool = True) -> Iterator[Record]:
        return answer_records(source, self.columns, labelled=labelled)

    def encoding_key(self) -> Any:
        # Its encoder chooses the sentences of evidence that is too long for the prompt.
        return [*ToolDataModule.encoding_key(self), weights_digest(self.tool)]

    def records(self, split: str, rows: Iterable[int] | None = None) -> Iterator[Record]:
        return map(self._with_prompt, super().records(split, rows))

    def _tokens(self, records: Sequence[Record]) -> dict[str, list[Tokens]]:
        return super()._tokens([self._with_prompt(record) for record in records])

    def _with_prompt(self, record: Record) -> Record:
        with blaming(record.place):
            prompt = self.tool.proposal_prompt(case_of(self.tool, record))
        return replace(record, inputs=record.inputs | {"prompt": prompt.text})
