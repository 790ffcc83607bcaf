"""Questions with evidence and answers, for every trained part of a cognitive Chatbot."""

from collections.abc import Iterator, Sequence
from itertools import chain, product
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.lightning.generator.prediction import case_of
from tensorcode.networks.batches import Array, Batch, Padding, Ragged
from tensorcode.networks.packing import pack
from tensorcode.text.claims import statement
from tensorcode.text.tokenizer import Tokens
from tensorcode.tools.chatbot import Chatbot
from tensorcode.tools.cognition.answering import Answer
from tensorcode.tools.cognition.records import Evidence
from tensorcode.tools.cognition.session import provenance

from .base import ToolDataModule
from .layouts.answers import answer_records
from .reader_lessons import UNRELATED, reader_lesson
from .reading import Source
from .record import Record
from .record_store import chunks, weights_of
from .tables import TableWriter
from .verifier_lessons import Lesson, verifier_lessons

_GUESSES = 3
_DISTANCES = np.linspace(0.5, 1.5, 64)


class QuestionDataModule(ToolDataModule):
    """A batch holds `proposal.*` and `answer.*` for the two writers, and `pair.*` to verify."""

    evaluation_rows = 128
    takes_corrections = True
    max_cost = 49_152

    def read(self, source: Source, *, labelled: bool = True) -> Iterator[Record]:
        records = answer_records(source, self.columns, labelled=labelled)
        return source.each(records, _without_dialogue)

    def encoding_key(self) -> Any:
        tool = self.tool.investigator
        return [*super().encoding_key(), provenance(tool), tool.extras.get("screening")]

    def encode(self, split: str, folder: Path) -> Json:
        pairs = cut = 0
        with TableWriter(folder / "rows.arrow") as rows, TableWriter(folder / "pairs.arrow") as nli:
            for chunk in chunks(self.record_sets[split]):
                texts = self._writers_tokens(chunk)
                ids = {name: Ragged.of_ids(tokens, np.int32) for name, tokens in texts.items()}
                lessons = self._lessons(chunk, split)
                verifier, flat = self.tool.investigator.verifier, list(chain(*lessons))
                labels = np.array([verifier.labels[label] for _, label in flat], np.int64)
                encoded = verifier.tokenize([pair for pair, _ in flat])
                nli.append(ids=Ragged.of_ids(encoded, np.int32), label=labels)
                ends = pairs + np.cumsum([len(own) for own in lessons])
                rows.append(
                    **ids,
                    pairs=Ragged(np.arange(pairs, ends[-1]), np.append(pairs, ends) - pairs),
                    cost=ids["proposal"].lengths + ids["decline"].lengths + ids["answer"].lengths,
                    weight=weights_of(chunk),
                )
                pairs, cut = int(ends[-1]), cut + sum(t.cut for t in texts["proposal_target"])
        if not any(record.inputs["evidence"] for record in self.records(split)):
            raise InputError(f"no record of {self.record_sets[split].label} has any evidence")
        return {"synthetic_verifier_pairs": pairs, "truncated_answers": cut}

    def _writers_tokens(self, records: Sequence[Record]) -> dict[str, list[Tokens]]:
        bot, tool = self.tool, self.tool.investigator
        answers = [record.target[0] for record in records]
        prompts = [_answer_prompt(bot, record) for record in records]
        reading, limit = [reader_lesson(tool, record) for record in records], "max_target_tokens"
        return {
            "proposal": [lesson.prompt for lesson in reading],
            "proposal_target": _tokens(tool.generator, [r.reply for r in reading], limit),
            "decline": [lesson.declined for lesson in reading],
            "decline_target": _tokens(tool.generator, [r.refusal for r in reading], limit),
            "answer": _tokens(bot, prompts, "max_input_tokens"),
            "answer_target": _tokens(bot, answers, limit),
        }

    def _lessons(self, records: Sequence[Record], split: str) -> list[list[Lesson]]:
        """In training, the generator's own mistakes are the wrong answers to learn from."""
        tool = self.tool.investigator
        guesses: list[list[str]] = [[] for _ in records]
        if split == "train":
            count = min(_GUESSES, tool.config["max_proposals"])
            found = tool.proposals([case_of(tool, record) for record in records], count)
            guesses = [[proposal["text"] for proposal in own] for own in found]
        others = [[*own, records[index - 1].target[0]] for index, own in enumerate(guesses)]
        return verifier_lessons(tool, records, others)

    def collate(self, split: str, rows: Array, padding: Padding) -> Batch:
        table, pairs = (self.encoded[split].tables[name] for name in ("rows", "pairs"))
        batch: Batch = {"split": split, "row": torch.from_numpy(rows.copy())}
        batch["weight"] = torch.from_numpy(table.array("weight")[rows])
        # One pass takes both lessons of the generator, as sharded ranks have to make equally many.
        (places,) = table.ragged("decline").take(rows).lengths.nonzero()
        lessons = [
            *(("proposal", row) for row in rows),
            *(("decline", row) for row in rows[places]),
        ]
        sides = (
            Ragged.of([table.ragged(name + side)[row].tolist() for name, row in lessons])
            for side in ("", "_target")
        )
        owners = torch.from_numpy(np.append(np.arange(len(rows)), places))
        answers = (table.ragged(side).take(rows) for side in ("answer", "answer_target"))
        parts = {
            "proposal": self.tool.investigator.generator.batch(*sides) | {"row": owners},
            "answer": self.tool.batch(*answers) | {"row": owners[: len(rows)]},
        }
        if len((own := table.ragged("pairs").take(rows)).values):
            parts["pair"] = pack(pairs.ragged("ids").take(own.values)) | {
                "label": torch.from_numpy(pairs.array("label")[own.values]),
                "row": torch.from_numpy(np.arange(len(rows)).repeat(own.lengths)),
            }
        return batch | {f"{name}.{k}": v for name, part in parts.items() for k, v in part.items()}

    def unrelated_evidence(self, split: str, row: int) -> list[Json]:
        """That of a record half the split away, or of the next that shares no text with its own."""
        (own,) = self.records(split, [row])
        texts = {source["text"] for source in own.inputs["evidence"]}
        for pool, share in product([split, *self.splits], _DISTANCES):
            total = len(self.record_sets[pool])
            (other,) = self.records(pool, [(row + int(share * total)) % total])
            evidence: list[Json] = other.inputs["evidence"]
            if evidence and texts.isdisjoint(source["text"] for source in evidence):
                return evidence
        return [{"source_id": "unrelated", "text": UNRELATED}]

    def notes(self) -> list[str]:
        return [
            f"{encoded.facts['truncated_answers']:,} {split} answers were cut at max_target_tokens."
            for split, encoded in self.encoded.items()
            if encoded.facts["truncated_answers"]
        ]


def _without_dialogue(record: Record) -> Record:
    if record.inputs.pop("conversation_context", None):
        raise InputError("this job takes no conversation_context")
    return record


def _answer_prompt(bot: Chatbot, record: Record) -> str:
    """The prompt of a turn whose investigation selected the right answer."""
    question, answer = record.inputs["question"], record.target[0]
    sources = [(s["source_id"], s["text"], s["source_id"]) for s in record.inputs["evidence"]]
    selected = {"text": answer, "claim": statement(question, answer)}
    return Answer(bot, question, tuple(Evidence(*s) for s in sources), selected).prompt_with([])


def _tokens(bot: Chatbot, texts: list[str], limit: str) -> list[Tokens]:
    return bot.tokenizer.encode(texts, bot.limit(limit))
