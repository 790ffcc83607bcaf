"""Conversations for the Chatbot. Each assistant turn is an example."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tensorcode import checks
from tensorcode.agent.chat_tokenizer import Example, joined
from tensorcode.agent.transcript import record_turns
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.files import blaming
from tensorcode.lightning.chatbot.prediction import prompt_tokens, reply_turn
from tensorcode.networks.backbones.token_loss import piece_tokens
from tensorcode.networks.batches import Array, Batch, Padding, Ragged
from tensorcode.text.prompts import transcript
from tensorcode.text.tokenizer import Tokens
from tensorcode.tools.chatbot import Chatbot

from .base import ToolDataModule
from .coverage import DEFAULT_UNKNOWN_LIMIT, checked_unknown_limit, unknown_share
from .layouts.conversations import COLUMNS, conversation_records, is_supervised
from .layouts.experiences import feedback_of, is_experience
from .reading import Columns, Source
from .record import Record
from .record_sets import Names
from .record_store import chunks, weights_of
from .tables import TableWriter

_SIDES = {"prompts": "max_input_tokens", "replies": "max_target_tokens"}


class ChatDataModule(ToolDataModule):
    """A record holds `messages` or, from an experience file, a `prompt` that is taken as it is."""

    max_cost = 10_240
    takes_corrections = True
    #: Whether a decoder trains on a conversation's turns as one row, in which each is read once.
    joins_turns = True

    def __init__(
        self,
        *splits: Names | None,
        max_unknown_share: float = DEFAULT_UNKNOWN_LIMIT,
        **options: Any,
    ) -> None:
        super().__init__(*splits, **options)
        self.max_unknown_share = checked_unknown_limit(max_unknown_share)

    @property
    def bot(self) -> Chatbot:
        bot: Chatbot = self.tool
        return bot

    def read(self, source: Source, *, labelled: bool = True) -> Iterator[Record]:
        if is_experience(source.first(Columns(COLUMNS, self.columns))):
            yield from _experience_records(source)
            return
        records = conversation_records(source, self.columns, labelled=labelled)
        yield from source.each(records, _with_sound_calls)

    def duplicate_key(self, record: Record) -> str:
        if "messages" in record.inputs:  # the same question, whatever the answer
            record = Record({"messages": record.inputs["messages"][:-1]}, None, record.place)
        return super().duplicate_key(record)

    def training_texts(self) -> Iterator[list[str]]:
        for record in self.record_sets["train"]:
            if "prompt" in record.inputs:
                yield [record.inputs["prompt"], *record.target]
            else:
                yield [transcript([message]) for message in record.inputs["messages"]]

    def training_conversations(self) -> Iterator[list[Json]]:
        return (record.inputs.get("messages", []) for record in self.record_sets["train"])

    def training_replies(self) -> Iterator[str]:
        return (turn.target[0] for r in self.record_sets["train"] for turn in _turns(r, 0))

    def encoding_key(self) -> Any:
        return [self.bot.config, self.bot.system]

    def encode(self, split: str, folder: Path) -> Json:
        counts: dict[str, Counter[str]] = {side: Counter() for side in _SIDES}
        with TableWriter(folder / "rows.arrow") as table:
            for chunk in chunks(enumerate(self.record_sets[split])):
                turns = [
                    (row, number, turn)
                    for row, record in chunk
                    for number, turn in enumerate(_turns(record, self.bot.config["max_turns"]))
                ]
                rows, numbers, records = zip(*turns, strict=True)
                ids = {}
                for side, tokens in self._tokens(records).items():
                    ids[side] = Ragged.of_ids(tokens, np.int32)
                    counts[side].update(
                        texts=len(tokens),
                        truncated_texts=sum(encoded.cut for encoded in tokens),
                        tokens=len(ids[side].values),
                        unknown_tokens=int(
                            np.sum(ids[side].values == self.bot.tokenizer.unknown_id)
                        ),
                    )
                kept, more = np.arange(len(rows)), {}
                if split == "train" and self.bot.is_decoder and self.joins_turns:
                    kept, more["taught"] = _joined(np.array(rows), **ids)
                table.append(
                    **{side: tokens.take(kept) for side, tokens in ids.items()} | more,
                    cost=(ids["prompts"].lengths + ids["replies"].lengths)[kept],
                    weight=weights_of(records)[kept],
                    record=np.array(rows)[kept],
                    turn=np.array(numbers)[kept],
                )
        return {side: dict(counts[side]) for side in _SIDES}

    def _tokens(self, records: Sequence[Record]) -> dict[str, list[Tokens]]:
        replies = [
            reply_turn(r.inputs["messages"][-1]) if "messages" in r.inputs else r.target[0]
            for r in records
        ]
        return {
            "prompts": prompt_tokens(self.bot, records),
            "replies": self.bot.reply_tokens(replies, self.bot.limit("max_target_tokens")),
        }

    def attach(self, tool: Any) -> None:
        super().attach(tool)
        if self.bot.is_decoder:
            self.max_cost = piece_tokens(self.bot.foundation, type(self).max_cost)
        for side in _SIDES if "train" in self.splits else ():
            share = unknown_share(self.encoded["train"].facts[side])
            if share > self.max_unknown_share:
                raise InputError(
                    f"the tokenizer reads {share:.0%} of the training {side} as unknown tokens: "
                    "it was probably not made for this language. Name a foundation that was, train "
                    "from scratch with foundation=null, or set data.max_unknown_share=1."
                )

    def collate(self, split: str, rows: Array, padding: Padding) -> Batch:
        table = self.table(split)
        prompts, replies = (table.ragged(side).take(rows) for side in _SIDES)
        weights = torch.from_numpy(table.array("weight")[rows])
        is_joined = split == "train" and self.bot.is_decoder and self.joins_turns
        taught = {"taught": table.ragged("taught").take(rows)} if is_joined else {}
        return self.bot.batch(prompts, replies, padding, **taught) | {"weight": weights}

    def records(self, split: str, rows: Iterable[int] | None = None) -> Iterator[Record]:
        """Each example as a conversation that ends with the reply to learn."""
        table, stored = self.table(split), self.record_sets[split]
        opened, turns = None, []
        for row in range(len(table)) if rows is None else rows:
            if opened != (index := table.array("record")[row]):
                (record,) = stored.at([index])
                opened, turns = index, list(_turns(record, self.bot.config["max_turns"]))
            yield turns[table.array("turn")[row]]

    def notes(self) -> list[str]:
        notes = []
        for split, encoded in self.encoded.items():
            for side, limit in _SIDES.items():
                facts = encoded.facts[side]
                if facts["truncated_texts"]:
                    notes.append(
                        f"{facts['truncated_texts']:,} of {facts['texts']:,} {split} {side} were "
                        f"shortened to {self.bot.limit(limit)} tokens (model.{limit})."
                    )
                if (share := unknown_share(facts)) > 0.01:
                    notes.append(f"{share:.0%} of the tokens in {split} {side} are unknown ones.")
        return notes


def _with_sound_calls(record: Record) -> Record:
    record_turns(record.inputs, with_tools=True)
    return record


def _turns(record: Record, max_turns: int) -> Iterator[Record]:
    """The conversation up to each supervised reply, as far back as a session would remember."""
    if "messages" not in record.inputs:
        yield record
        return
    messages = record.inputs["messages"]
    for index, message in enumerate(messages):
        if index and is_supervised(message):
            requests = [n for n in range(index) if messages[n]["role"] == "user"]
            start = requests[-max_turns - 1] if len(requests) > max_turns + 1 else 0
            system = messages[:1] if start and messages[0]["role"] == "system" else []
            is_last = index == len(messages) - 1 and "calls" not in message
            accepted = record.target if is_last else [reply_turn(message).spelt_out]
            inputs = record.inputs | {"messages": system + messages[start : index + 1]}
            yield replace(record, inputs=inputs, target=accepted)


def _joined(records: Array, prompts: Ragged, replies: Ragged) -> tuple[Array, Ragged]:
    """The turns that take in all the others of their record, and their prompts' learnt tokens."""
    kept, taught = [], []
    for turns in np.split(np.arange(len(records)), np.flatnonzero(np.diff(records)) + 1):
        examples = (Example(prompts[turn].tolist(), replies[turn].tolist()) for turn in turns)
        for last, _, marks in joined(examples):
            kept.append(turns[last])
            taught.append(marks[: len(prompts[turns[last]])])
    return np.array(kept), Ragged.of(taught, np.uint8)


def _experience_records(source: Source) -> Iterator[Record]:
    for inputs, targets, who, place in feedback_of(source, "rank"):
        with blaming(place):
            prompts = checks.texts(inputs, "inputs")
            replies = checks.texts(checks.items(targets, "targets", *[len(prompts)] * 2), "targets")
        for prompt, reply in zip(prompts, replies, strict=True):
            yield Record({"prompt": prompt}, [reply], place, who)
