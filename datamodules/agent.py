"""Plain text and tool-use conversations for the agent."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tensorcode.agent.model import SMALL_VOCABULARY
from tensorcode.agent.transcript import READ, TEXT, encode_conversation, record_turns
from tensorcode.agent.turns import turns_of, with_system
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.files import blaming
from tensorcode.lightning.contract import Step
from tensorcode.networks.backbones.token_loss import few_sizes, piece_tokens
from tensorcode.networks.batches import (
    Array,
    Batch,
    Padding,
    Ragged,
    offsets_of,
    runs,
    sorted_batches,
)

from .base import ToolDataModule
from .batching import pieces
from .layouts.conversations import conversation_records
from .layouts.plain_text import (
    PASSAGES_AT_LEAST,
    document_records,
    is_plain_text,
    is_prose,
    passage_records,
)
from .reading import Source
from .record import Record
from .record_store import RecordSet, chunks, weights_of
from .tables import TableWriter

_MOST_PASSAGES = 250  # for validation: about a million characters


def _with_sound_turns(record: Record) -> Record:
    record_turns(record.inputs, with_tools=True)
    return record


class AgentDataModule(ToolDataModule):
    """A split's tokens lie end to end, and a batch is a set of windows onto them.

    A row is a record, except in training on text: there it is the place where a window starts.
    Where a chat template rewrites earlier turns, a conversation takes several rows.
    """

    def read(self, source: Source, *, labelled: bool = True) -> Iterator[Record]:
        if labelled and is_prose(source):
            yield from passage_records(source)
        elif labelled and is_plain_text(source, self.columns):
            yield from document_records(source, self.columns)
        else:
            records = conversation_records(source, self.columns, labelled=labelled)
            yield from source.each(records, _with_sound_turns)

    def load_records(self) -> None:
        super().load_records()
        tasks = {"text" in next(iter(records)).inputs for records in self.record_sets.values()}
        if len(tasks) > 1:
            raise InputError("some splits hold plain text and others conversations; give one kind")
        self.task = "text" if tasks.pop() else "conversation"

    def cut_validation(self, whole: RecordSet) -> tuple[RecordSet, RecordSet]:
        """Running text gives up its end, as scattered passages would lie beside training text."""
        if "continues" not in next(iter(whole)).inputs:
            return super().cut_validation(whole)
        if len(whole) < PASSAGES_AT_LEAST:
            raise InputError(f"{whole.label} is too short to learn from")
        cut = len(whole) - min(max(round(self.val_fraction * len(whole)), 1), _MOST_PASSAGES)
        return replace(whole, rows=whole.rows[:cut]), replace(whole, rows=whole.rows[cut:])

    def attach(self, tool: Any) -> None:
        super().attach(tool)
        if network := getattr(tool.model, "network", None):
            self.max_cost = piece_tokens(network, type(self).max_cost)

    def encoding_key(self) -> Any:
        tool = self.tool
        shown = [tool.config["describe_tools"], tool.config["system"]]
        return [tool.tokenizer.configuration(), tool.model.max_seq, *shown]

    def encode(self, split: str, folder: Path) -> Json:
        facts = dict.fromkeys(("tokens", "unknown_tokens", "longer_than_context"), 0)
        with TableWriter(folder / "rows.arrow") as table:
            for chunk in chunks(self._sequences(split)):
                numbers, records, encoded = zip(*chunk, strict=True)
                ids = Ragged.of([ids for ids, _ in encoded], np.int32)
                marks = Ragged.of([marks for _, marks in encoded], np.uint8)
                origin = {"weight": weights_of(records), "record": np.array(numbers)}
                table.append(ids=ids, marks=marks, cost=ids.lengths, **origin)
                facts["tokens"] += len(ids.values)
                facts["unknown_tokens"] += int((ids.values == self.tool.tokenizer.unknown_id).sum())
                facts["longer_than_context"] += int((ids.lengths > self._context + 1).sum())
        if self.task == "text":
            del facts["longer_than_context"]
        return dict(facts)

    def _sequences(self, split: str) -> Iterator[tuple[int, Record, tuple[list[int], list[int]]]]:
        for number, record in enumerate(self.record_sets[split]):
            with blaming(record.place):
                found = self._tokens(record.inputs, opens_split=not number)
            yield from ((number, record, sequence) for sequence in found)

    def records(self, split: str, rows: Iterable[int] | None = None) -> Iterator[Record]:
        return super().records(
            split, None if rows is None else self.table(split).array("record")[list(rows)]
        )

    def _tokens(self, inputs: Json, opens_split: bool) -> list[tuple[list[int], list[int]]]:
        tokenizer, config = self.tool.tokenizer, self.tool.config
        if self.task == "conversation":
            turns = turns_of(inputs["messages"])
            turns = turns if turns[0].role == "system" else with_system(turns, config["system"])
            tools = inputs.get("tools", ()) if config["describe_tools"] else ()
            return encode_conversation(tokenizer, turns, tools)
        start = [] if inputs.get("continues") and not opens_split else list(tokenizer.start_ids)
        text = tokenizer.bare(inputs["text"]) + [tokenizer.end_id] * (not inputs.get("continued"))
        return [(start + text, [READ] * len(start) + [TEXT] * len(text))]

    @property
    def _context(self) -> int:
        return int(self.tool.model.max_seq)

    def _text_windows(self) -> tuple[int, int, int]:
        """The number and width of an epoch's windows, and how far they can be shifted."""
        targets = len(self.table("train").ragged("ids").values) - 1
        width = min(self._context, targets)
        count = max(targets // width - 1, 1)
        return count, width, targets - count * width

    def steps_per_epoch(self) -> int:
        if self.task == "conversation":
            return super().steps_per_epoch()
        return -(-self._text_windows()[0] // self.batch_size)

    def plan_epoch(self, epoch: int) -> Sequence[Array]:
        if self.task == "conversation":
            return super().plan_epoch(epoch)
        count, width, slack = self._text_windows()
        generator = np.random.default_rng([self.seed, epoch])
        starts = generator.permutation(count) * width + generator.integers(slack + 1)
        return np.split(starts, range(self.batch_size, count, self.batch_size))

    def training_step(self, rank: int, ranks: int, padding: Padding, rows: Array) -> Step:
        if self.task == "conversation":
            own = rows[rank::ranks]
            parts = pieces(own, self.costs("train"), self.micro_batch_size, self.max_cost)
            return Step([b for part in parts for b in self._in_pieces(part)], own, len(rows))
        own, width = rows[rank::ranks], self._text_windows()[1]
        most = self.micro_batch_size or max(self.max_cost // width, 1)
        parts = [own[first : first + most] for first in range(0, len(own), most)]
        batches = [self._windows("train", part, part + width, width) for part in parts]
        return Step(batches, own, len(rows))

    def _in_pieces(self, rows: Array) -> Iterator[Batch]:
        """Once padded, the windows of even one long conversation can be too many for one pass."""
        starts, ends, _ = self._spans("train", rows)
        for some in sorted_batches(ends - starts, len(starts), max(self.max_cost * 5 // 4, 1)):
            yield self._batch("train", starts[np.sort(some)], ends[np.sort(some)])

    def collate(self, split: str, rows: Array, padding: Padding) -> Batch:
        starts, ends, owners = self._spans(split, rows)
        return self._batch(split, starts, ends) | {"owners": torch.from_numpy(owners)}

    def _spans(self, split: str, rows: Array) -> tuple[Array, Array, Array]:
        """Each record in windows counted back from its end, so its last turn sees the most."""
        marks = self.table(split).ragged("marks")
        first, last = marks.offsets[rows], marks.offsets[rows + 1] - 1
        first = first - (marks.values[first] != READ)  # a passage goes on from the token before it
        counts = np.maximum(-(-(last - first) // self._context), 1)
        owners = np.repeat(np.arange(len(rows)), counts)
        ends = last[owners] - runs(np.zeros_like(counts), offsets_of(counts)) * self._context
        starts = np.maximum(ends - self._context, first[owners])
        return starts, ends, owners

    def _batch(self, split: str, starts: Array, ends: Array) -> Batch:
        # Few widths help a CPU too, where oneDNN builds and keeps kernels for each shape.
        width = min(Padding(static=True).fine(max((ends - starts).max(), 1)), self._context)
        batch = self._windows(split, starts, ends, width)
        if self.tool.model.vocab_size > SMALL_VOCABULARY:
            unlearnt = batch["marks"].flatten() == READ
            size = few_sizes(len(unlearnt) - int(unlearnt.sum()))
            batch["places"] = unlearnt.argsort(stable=True)[:size]
        return batch

    def _windows(self, split: str, starts: Array, ends: Array, width: int) -> Batch:
        """Windows that read the tokens from each start and predict up to each end."""
        table = self.table(split)
        ids = table.ragged("ids")
        places = starts[:, None] + np.arange(width + 1)
        inside = places[:, 1:] <= ends[:, None]
        places = np.minimum(places, ends[:, None])
        tokens = ids.values[places].astype(np.int64)
        marks = table.ragged("marks").values[places[:, 1:]] * inside
        records = np.searchsorted(ids.offsets, places[:, 1:], "right") - 1
        arrays = {
            "ids": tokens[:, :-1].copy(),
            "labels": tokens[:, 1:].copy(),
            "marks": marks,
            "weights": table.array("weight")[records] * (marks != READ),
        }
        return {name: torch.from_numpy(array) for name, array in arrays.items()}

    def learnt_tokens(self, split: str) -> Iterator[Array]:
        """The learnt tokens of each record."""
        ids, marks = (self.table(split).ragged(name) for name in ("ids", "marks"))
        return (ids[row][marks[row] != READ] for row in range(len(ids)))

    def notes(self) -> list[str]:
        notes = []
        for split, encoded in self.encoded.items():
            if unknown := encoded.facts["unknown_tokens"]:
                notes.append(f"Tokens of the {split} split that the vocabulary lacks: {unknown:,}.")
            if longer := encoded.facts.get("longer_than_context"):
                notes.append(
                    f"{longer:,} conversations of the {split} split are over {self._context:,} "
                    "tokens long and were read in separate windows."
                )
        return notes
